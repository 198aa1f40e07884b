"""The configuration in force and the store's roster, which together say who may act now."""

import math
import time
from collections.abc import Collection

import trio
from attrs import frozen

from .models import OWNER, Agent, Config
from .roster import Member, Roster, digest_of, with_roles


@frozen(kw_only=True)
class Proof:
    """What a client on the network has shown. An anonymous one has shown nothing."""

    # That of an agent's token.
    digest: str | None = None
    # What a person's access token says.
    groups: frozenset[str] | None = None
    audience: str = ""
    issued_at: float = 0
    expires_at: float = math.inf


class LiveConfig:
    """A reload replaces `config`, and a change in the store `roster`."""

    def __init__(self, config: Config) -> None:
        self.config, self.roster = config, Roster()
        # Where the gateway listens, if it does.
        self.address: str | None = None
        # It goes up with each change.
        self.generation = 0
        self._with_roles: dict[tuple[str, tuple[str, ...]], Agent | None] = {}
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

    def find(self, name: str, proof: Proof | None = None) -> Agent | None:
        """Return the agent if it may act now. With no `proof`, the owner vouches for it."""
        if name == OWNER.name:
            return OWNER
        config, member = self.config, self.roster.members.get(name)
        if self.roster.revision is None or (member and member.is_suspended):
            return None
        if (agent := config.agents.get(name)) is not None:
            return agent if proof is None or self._opens(proof, name, agent) else None
        if member is None or name in config.locked_out:
            return None
        if member.person is None:
            is_proved = proof is None or self._opens(proof, name, None)
            return self._of_roles(member, member.groups) if is_proved else None
        if config.auth is None or member.person[0] != config.auth.issuer:
            return None
        if proof is None:
            return self._of_roles(member, self.roles_for(member.groups))
        is_good = proof.audience == config.auth.audience and proof.issued_at >= member.valid_from
        return self._of_roles(member, self.roles_for(proof.groups or ())) if is_good else None

    def why_not(self, name: str) -> str:
        """Say in a sentence why `find` has nobody for this name."""
        config, member = self.config, self.roster.members.get(name)
        if name in config.locked_out:
            return f"{config.locked_out[name]}."
        if self.roster.revision is None and (name in config.agents or config.roles):
            return "The store has yet to be read, so it is not known which agents are suspended."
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

    def _of_roles(self, member: Member, names: tuple[str, ...]) -> Agent | None:
        if (member.name, names) not in self._with_roles:
            roles = [role for name, role in self.config.roles.items() if name in names]
            self._with_roles[member.name, names] = with_roles(member, roles)
        return self._with_roles[member.name, names]

    def _opens(self, proof: Proof, name: str, configured: Agent | None) -> bool:
        if proof.digest is None:
            return proof.groups is None and configured is not None and configured.anonymous
        token = self.roster.tokens.get(proof.digest)
        if token is not None and (token.is_issued or token.is_revoked):
            return token.agent == name and not token.is_revoked
        return bool(configured and configured.token and digest_of(configured.token) == proof.digest)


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
        """One that is removed or suspended, or whose token is revoked, may use nothing."""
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
        """Return one of the same name that may use nothing."""
        void = Principal(self.live, self.admitted, Proof(digest=""))
        void._now = None
        return void

    def _find(self) -> Agent | None:
        if self._generation != self.live.generation:
            self._generation = self.live.generation
            self._now = self.live.find(self.admitted.name, self.proof)
        return self._now
