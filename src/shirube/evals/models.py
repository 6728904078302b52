"""The models that play the user and the judge. Like the agent's, they never see personal data."""

from typing import Any

from shirube.agent import Agent
from shirube.errors import ShirubeError
from shirube.evals.checks import NotGraded
from shirube.guardrails import Pii, Security
from shirube.model.targets import fallback_target
from shirube.providers import Provider
from shirube.store import Store

# A transcript may well hold the attacks that the agent was tested with.
_ONLY_MASKING = {"jailbreak": False, "prompt_injection": False, "system_prompt_leak": False}


class Models:
    """Asks the model that a case names, or else the agent's own."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._spec = agent._spec
        self._store = Store()  # Only its vault is used, so no database is opened.
        self._agents: dict[str | int, Agent[None]] = {}

    def prepare(self, model: str | Provider | None) -> Agent[None]:
        """Raises `ConfigError` if `model` cannot be used."""
        key = model if isinstance(model, str) else id(model)
        if key not in self._agents:
            primary = self._spec.models.targets[0]
            target = primary if model is None else fallback_target(model, primary)
            pii = self._spec.rails.security.pii
            if isinstance(pii, Pii):
                pii = Pii(kinds=pii.kinds, public=pii.public, detectors=pii.detectors)
            self._agents[key] = Agent(
                "eval",
                lambda ctx: ctx.deps,
                provider=target.provider,
                model=target.model_for("moderate"),
                retry=self._spec.models.retry,
                timeout=self._spec.timeout,
                security=Security(**_ONLY_MASKING, pii=pii, max_input_chars=None),
                store=self._store,
                mcp=False,
                tracing=False,
            )
        return self._agents[key]

    async def ask(self, who: str, model: str | Provider | None, job: str, text: str) -> str:
        try:
            return (await self.prepare(model).run(text, deps=job)).output
        except ShirubeError as error:
            raise NotGraded(f"The {who} failed. {error}") from None
