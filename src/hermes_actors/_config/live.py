"""The configuration in force and the store's roster, which together say who may act now."""

import math
import time
from collections.abc import Collection, Hashable

import trio
from attrs import evolve, frozen

from .models import OWNER, Agent, Config
from .roster import Member, Roster, digest_of, with_roles


@frozen(kw_only=True)
class Proof:
    """What a client on the network has shown. An anonymous one has shown nothing."""

    # The digest of an agent's token.
    digest: str | None = None
    # What a person's access token says.
    groups: frozenset[str] | None = None
    claimed_name: str = ""
    audience: str = ""
    issued_at: float = 0
    expires_at: float = math.inf


class LiveConfig:
    """A reload replaces `config`, and a change in the store `roster`."""

    def __init__(self, config: Config) -> None:
        self.config, self.roster = config, Roster()
        # Where the gateway listens, if it does.
        self.address: str | None = None
        # This number goes up with each change.
        self.generation = 0
        self._with_roles: dict[Hashable, Agent | None] = {}
        self._changes = trio.lowlevel.ParkingLot()

    def replace(self, config: Config, roster: Roster) -> None:
        if config is not self.config or roster.changes_rights_of(self.roster):
            self._with_roles = {}
        self.config, self.roster = config, roster
        self.generation += 1
        self._changes.unpark_all()

    async def wait_changed(self) -> None:
        await self._changes.park()

    @property
    def public_url(self) -> str | None:
        return self.config.settings.public_url or self.address

    def has(self, name: str) -> bool:
        """Whether the agent's running work may go on: it is neither removed nor suspended."""
        member, auth = self.roster.members.get(name), self.config.auth
        if member is None or member.person is None or name in self.config.agents:
            return self.find(name) is not None
        is_ours = auth is not None and member.person[0] == auth.realm
        return is_ours and not (member.is_suspended or name in self.config.locked_out)

    def find(self, name: str) -> Agent | None:
        """Return the agent if it may act. This asks for no proof, unlike `admit`.

        A person has the groups of their latest sign-in.
        """
        if name == OWNER.name:
            return OWNER
        member = self.roster.members.get(name)
        if (member and member.is_suspended) or name in self.config.locked_out:
            return None
        if name in self.config.agents or member is None:
            return self.config.agents.get(name)
        if member.person is not None:
            return self.find_person(name, frozenset(member.groups))
        return self._of_roles(member, None, "")

    def find_person(self, name: str, groups: frozenset[str], claimed: str = "") -> Agent | None:
        """Return the person with the rights that these groups give, if any."""
        member = self.roster.members.get(name)
        if member is None or not member.person or name in self.config.agents or not self.has(name):
            return None
        return self._of_roles(member, groups, claimed)

    def admit(self, name: str, proof: Proof) -> Agent | None:
        """Return the agent if it may act, and `proof` shows that the client is that agent."""
        if proof.groups is not None:
            auth, member = self.config.auth, self.roster.members.get(name)
            is_good = (
                auth
                and member
                and proof.audience == auth.audience
                and proof.issued_at >= member.valid_from
            )
            return self.find_person(name, proof.groups, proof.claimed_name) if is_good else None
        agent = self.find(name)
        return agent if agent is OWNER or (agent and self._opens(proof.digest, agent)) else None

    def why_not(self, name: str) -> str:
        """Say in a sentence why `find` has nobody for this name."""
        config, member = self.config, self.roster.members.get(name)
        if name in config.locked_out:
            return f"{config.locked_out[name]}."
        if member and member.is_suspended:
            return (
                f"The agent {name} is suspended. The owner can run `hermes-actors agents resume`."
            )
        if member and (member.person or member.groups):
            return f"The agent {name} has no role, and so no access."
        known = ", ".join(config.agents) or "none"
        return f"No agent is named {name!r} in the configuration. Its agents: {known}."

    def roles_for(self, groups: Collection[str]) -> tuple[str, ...]:
        roles = self.config.roles.items()
        return tuple(name for name, role in roles if any(it in groups for it in role.groups))

    def _of_roles(
        self, member: Member, groups: frozenset[str] | None, claimed: str
    ) -> Agent | None:
        """With no `groups` it is an added agent, whose roles are stored by name."""
        if (key := (member.name, groups, claimed)) not in self._with_roles:
            names = member.groups if groups is None else self.roles_for(groups)
            agent = with_roles(member, (v for k, v in self.config.roles.items() if k in names))
            self._with_roles[key] = agent and evolve(agent, groups=groups, claimed_name=claimed)
        return self._with_roles[key]

    def _opens(self, digest: str | None, agent: Agent) -> bool:
        if digest is None:
            return agent.anonymous
        if self.roster.revision is None:  # Nothing says yet that it has not been revoked.
            return False
        if (token := self.roster.tokens.get(digest)) is not None:
            former = self.roster.members.get(token.agent)  # Its agent may have been renamed.
            if token.is_revoked or (former and former.is_suspended):
                return False
            if token.is_issued:
                return token.agent == agent.name
        return agent.token is not None and digest_of(agent.token) == digest


class Principal:
    """Who a client was found to be. Its rights follow each change.

    A token's expiry ends no call, so it is for a front to stop taking requests at `wait_lapsed`.
    """

    __slots__ = ("_generation", "_now", "admitted", "live", "proof")

    def __init__(self, live: LiveConfig, admitted: Agent, proof: Proof | None = None) -> None:
        # There is no proof on stdio, where the agent is named by whoever starts us.
        self.live, self.admitted, self.proof = live, admitted, proof
        self._now: Agent | None = admitted
        self._generation = live.generation

    @property
    def agent(self) -> Agent:
        """Its rights now. It has none once it is removed or suspended, or its token is revoked."""
        return self._find() or Agent(name=self.admitted.name, allow=())

    @property
    def seconds_left(self) -> float:
        if self._find() is None:
            return 0
        if self.proof is None:
            return math.inf
        token = self.live.roster.tokens.get(self.proof.digest or "")
        return max(0, (token or self.proof).expires_at - time.time())

    async def wait_lapsed(self) -> None:
        while seconds := self.seconds_left:
            with trio.move_on_after(seconds):
                await self.live.wait_changed()

    def lapsed(self) -> "Principal":
        """Return a principal of the same name that may use nothing."""
        void = Principal(self.live, self.admitted, Proof(digest=""))
        void._now = None
        return void

    def _find(self) -> Agent | None:
        if self._generation != self.live.generation:
            self._generation = self.live.generation
            name, live = self.admitted.name, self.live
            self._now = live.find(name) if self.proof is None else live.admit(name, self.proof)
        return self._now
