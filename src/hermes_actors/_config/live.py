"""The configuration in force, which a reload replaces."""

from attrs import define, frozen

from .models import OWNER, Agent, Config


@define
class LiveConfig:
    config: Config


@frozen
class Principal:
    """Who a client was found to be. Its rights are looked up afresh at each use."""

    live: LiveConfig
    admitted: Agent
    # False on stdio, where the agent is named by whoever starts us.
    by_token: bool = True

    @property
    def agent(self) -> Agent:
        """An agent that has been removed, or whose token has been replaced, may use nothing."""
        admitted = self.admitted
        now = OWNER if admitted is OWNER else self.live.config.agents.get(admitted.name)
        if now is admitted:
            return admitted
        if now is None or (self.by_token and _credentials(now) != _credentials(admitted)):
            return Agent(name=admitted.name, allow=())
        return now


def _credentials(agent: Agent) -> tuple[str | None, bool]:
    return agent.token, agent.anonymous
