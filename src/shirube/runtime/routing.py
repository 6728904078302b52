"""Whether a run can afford another model call, and which model gets it."""

import asyncio

from shirube.errors import BudgetError, ConfigError
from shirube.history import last_exchange
from shirube.messages import Message
from shirube.model.chain import ChainRequest, FallbackChain
from shirube.model.cost import price
from shirube.model.retry import Retry
from shirube.model.targets import named_target
from shirube.providers import ModelRequest
from shirube.runtime.run import Run

_CLASSIFIER_SECONDS = 10
_CLASSIFIER_TOKENS = 1000  # One word, but the cap includes any reasoning.


def check_budget(run: Run) -> None:
    """A consulted agent spends its caller's money too."""
    spent, payer = 0.0, run
    while True:
        limit = payer.entry.max_cost_usd
        if limit is not None or payer.parent:
            spent += payer.state.totals.cost_usd() or 0.0
        if limit is not None and spent >= limit:
            raise BudgetError(
                f"The run has cost ${spent:.6f}, and its max_cost_usd is {limit:g}. "
                "No further model call was made."
            )
        if payer.parent is None:
            return
        payer = payer.parent


def models_for(run: Run, model: str) -> FallbackChain:
    """The active agent's models, with one that middleware has chosen in the first place."""
    agent = run.state.agent
    if ("model", model) not in agent._memo:
        primary, *fallbacks = agent.models.targets
        targets = [named_target(model, primary), *fallbacks]
        agent._memo["model", model] = FallbackChain(targets, agent.models.retry)
    models: FallbackChain = agent._memo["model", model]
    chosen, limited = models.targets[0], (run.root or run).entry.max_cost_usd is not None
    if limited and price(chosen.charge(chosen.model_for("moderate"))) is None:
        raise ConfigError(
            f"max_cost_usd cannot be enforced, because middleware chose {model!r}, whose price is "
            "unknown. Choose another model, or give its provider price=."
        )
    return models


async def choose_complexity(run: Run) -> str:
    """Ask the active agent's router how hard the prompt is."""
    from shirube.routing.router import route

    router, primary = run.state.agent.router, run.state.agent.models.targets[0]
    assert router

    async def classify(instructions: str, text: str) -> str:
        def request(model: str) -> ModelRequest:
            return ModelRequest(
                model,
                instructions,
                [Message("user", text)],
                max_tokens=_CLASSIFIER_TOKENS,
                reasoning_effort="none",
            )

        asked = ChainRequest(
            request,
            "classifier",
            trace=lambda data: run.recorder.span("model.call", data | {"purpose": "classifier"}),
            scrub=run.guard.scrub,
        )
        # The local score is a fair answer, so the classifier gets one short try.
        async with asyncio.timeout(min(_CLASSIFIER_SECONDS, run.time_left / 4)):
            replied = await FallbackChain([primary], Retry(max_attempts=1)).complete(asked)
        run.state.pay(replied.charge)
        return replied.reply.text

    earlier = run.log.messages[: last_exchange(run.log.messages)]
    with run.recorder.span("route", {"mode": router.mode}) as trace:
        chosen = await route(router, run.prompt, classify, history=earlier)
        trace.error = chosen.error and run.guard.scrub(chosen.error)
        trace.data.update(
            complexity=chosen.complexity,
            model=primary.model_for(chosen.complexity),
            score=round(chosen.score, 3),
            by=chosen.by,
        )
    return chosen.complexity
