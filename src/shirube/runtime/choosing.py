"""Step 3 of a run: whether another model call is allowed, and which model gets it."""

import asyncio

from shirube.errors import BudgetError, MaxTurnsError
from shirube.messages import Message
from shirube.model.chain import FallbackChain, Question
from shirube.model.retry import Retry
from shirube.providers import ModelRequest
from shirube.runtime.run import Run

_CLASSIFIER_SECONDS = 10
_CLASSIFIER_TOKENS = 1000  # One word, but the cap includes any reasoning.


async def pick_model(run: Run) -> None:
    if run.turns >= run.entry.max_turns:
        raise MaxTurnsError(
            f"The run used all {run.entry.max_turns} of its turns without an answer. "
            "See error.partial for what it did, and raise max_turns= if that was useful."
        )
    _check_budget(run)
    if run.agent.router and run.complexity is None:
        await _route(run)
        _check_budget(run)


def _check_budget(run: Run) -> None:
    """A consulted agent spends its caller's money too."""
    spent, payer = 0.0, run
    while True:
        limit = payer.entry.max_cost_usd
        if limit is not None or payer.parent:
            spent += payer.bill.cost_usd() or 0.0
        if limit is not None and spent >= limit:
            raise BudgetError(
                f"The run has cost ${spent:.6f}, and its max_cost_usd is {limit:g}. "
                "No further model call was made."
            )
        if payer.parent is None:
            return
        payer = payer.parent


async def _route(run: Run) -> None:
    from shirube.routing.router import route

    assert run.agent.router
    primary = run.agent.models.targets[0]

    async def classify(instructions: str, text: str) -> str:
        def request(model: str) -> ModelRequest:
            messages = [Message("user", text)]
            return ModelRequest(
                model,
                instructions,
                messages,
                max_tokens=_CLASSIFIER_TOKENS,
                reasoning_effort="none",
            )

        question = Question(
            request,
            "classifier",
            trace=lambda data: run.recorder.span("model.call", data | {"purpose": "classifier"}),
            scrub=run.scrub,
        )
        # The local score is a fair answer, so the classifier gets one short try.
        async with asyncio.timeout(min(_CLASSIFIER_SECONDS, run.deadline.remaining / 4)):
            replied = await FallbackChain([primary], Retry(max_attempts=1)).complete(question)
        run.bill.add(replied.charge)
        return replied.reply.text

    with run.recorder.span("route", {"mode": run.agent.router.mode}) as trace:
        chosen = await route(run.agent.router, Message("user", run.prompt).text, classify)
        run.complexity, trace.error = chosen.complexity, chosen.error and run.scrub(chosen.error)
        trace.data.update(
            complexity=chosen.complexity,
            model=primary.model_for(chosen.complexity),
            score=round(chosen.score, 3),
            by=chosen.by,
        )
