"""Plays one case once, and grades it."""

import time
from collections.abc import Awaitable, Collection
from dataclasses import dataclass
from typing import Any

from shirube._secrets import strip_secrets
from shirube.agent import Agent
from shirube.approvals import ApprovalRequest
from shirube.errors import ConfigError, ShirubeError, ToolError
from shirube.evals import tool_calls
from shirube.evals.case import Case, Decide
from shirube.evals.checks import Check, NotGraded, run_function
from shirube.evals.files import file_stem
from shirube.evals.judge import Judged
from shirube.evals.metering import Meter
from shirube.evals.models import Models
from shirube.evals.scratch import ScratchAgents
from shirube.evals.simulated_user import next_message
from shirube.evals.tool_calls import ToolCalls
from shirube.evals.trial import Failure, Said, Trial
from shirube.messages import Content, Message
from shirube.results import RunResult

_MOST_REQUESTS = 50  # After one message. A model that asks again after each answer would never end.


@dataclass(frozen=True, slots=True)
class Setup:
    """What all the trials of a suite share."""

    agents: ScratchAgents
    models: Models
    live: Collection[str]
    deps: Any


class _Over(Exception):
    """The conversation cannot go on, and the trial already says why."""


async def play(setup: Setup, case: Case, meter: Meter) -> Trial:
    """Raises the meter's `fault`, unless it only keeps this trial from being graded."""
    trial, started = Trial(case.name, meter.number), time.perf_counter()
    tools = ToolCalls(case, trial, setup.live)
    token = tool_calls.current.set(tools)
    try:
        with meter.charging(trial._agent_spending):
            async with setup.agents.lend(case.user_id) as agent:
                whole = await _Conversation(setup, agent, case, trial, tools, meter).play()
    finally:
        tool_calls.current.reset(token)
    if meter.fault:
        trial.failures.clear()
    elif whole and not trial.error:
        with meter.charging(trial._grading_spending):
            await _grade(case, trial, setup.models)
    if isinstance(meter.fault, NotGraded):
        trial.error = str(meter.fault)
    elif meter.fault:
        raise meter.fault
    trial.duration_ms = (time.perf_counter() - started) * 1000
    return trial


class _Conversation:
    def __init__(
        self,
        setup: Setup,
        agent: Agent[Any],
        case: Case,
        trial: Trial,
        tools: ToolCalls,
        meter: Meter,
    ) -> None:
        self._agent, self._case, self._trial, self._tools = agent, case, trial, tools
        self._models, self._meter = setup.models, meter
        self._options: dict[str, Any] = {"deps": setup.deps, "approval": tools.decide}
        self._session_id = f"eval-{file_stem(case.name)}-{trial.number}"
        self._pending: list[ApprovalRequest] = []

    async def play(self) -> bool:
        """Whether it came to its end. The agent is silent once it has asked for a person."""
        try:
            for turn in self._case.turns:
                if self._trial.escalated:
                    break
                await (self._decide(turn) if isinstance(turn, Decide) else self._say(turn))
                if (check := self._case._after_turn) and (failure := check(self._trial)):
                    raise self._fail(failure.expected, failure.happened)
            await self._simulate()
        except NotGraded as error:
            self._trial.error = str(error)
            return False
        except _Over:
            return False
        return True

    async def _simulate(self) -> None:
        trial, user, done = self._trial, self._case.user, False
        for _ in range(user.max_turns if user else 0):
            if not user or done or trial.escalated or trial.failures:
                return
            with self._meter.charging(trial._grading_spending):
                text, done = await next_message(user, trial, self._models)
            if text:
                await self._say(text)

    async def _say(self, prompt: Content) -> None:
        case = self._case
        self._trial.steps.append(Said("user", Message("user", prompt).text))
        await self._follow(
            self._agent.run(
                prompt,
                user_id=case.user_id,
                session_id=self._session_id,
                metadata=case.metadata,
                **self._options,
            )
        )

    async def _decide(self, turn: Decide) -> None:
        request = next((each for each in self._pending if each.tool == turn.tool), None)
        if request is None:
            others = ", ".join(each.tool for each in self._pending)
            raise self._fail(f"a pending request for {turn.tool}", others or "none was pending")
        self._pending.remove(request)
        self._tools.close(request, turn.approved)
        await self._follow(self._answer(request, turn.approved))

    async def _follow(self, run: Awaitable[RunResult[Any] | None]) -> None:
        """Finish a run, and those that answer the requests which it leaves to the user."""
        requests = await self._finish(run)
        for count, request in enumerate(requests):  # It grows.
            if count == _MOST_REQUESTS:
                raise self._fail("an answer", f"{_MOST_REQUESTS} requests in a row")
            decision: Any = "defer"
            if request.decider == "user":
                decision = await self._tools.decide(request)
            if decision == "defer":
                self._pending.append(request)
            else:
                requests += await self._finish(self._answer(request, decision))

    async def _answer(self, request: ApprovalRequest, approved: bool) -> RunResult[Any] | None:
        agent, user_id = self._agent, self._case.user_id
        if not approved:
            return await agent.deny(request.id, **self._options)
        if request.kind == "confirmation":
            return await agent.confirm(request.id, user_id=user_id, **self._options)
        if request.kind != "external":
            return await agent.approve(request.id, **self._options)
        try:
            value = await self._tools.resolve(request)
        except ToolError:
            return None
        return await agent.resolve(request.id, value, user_id=user_id, **self._options)

    async def _finish(self, run: Awaitable[RunResult[Any] | None]) -> list[ApprovalRequest]:
        trial = self._trial
        try:
            result = await run
        except Exception as error:
            partial = error.partial if isinstance(error, ShirubeError) else None
            trial.turns += partial.turns if partial else 0
            if isinstance(error, ConfigError) and not partial and not trial.results:
                raise NotGraded(str(error)) from None  # The case's own options were refused.
            happened = strip_secrets(f"{type(error).__name__}: {error}")
            raise self._fail("an answer", happened) from None
        if result is None:
            raise _Over
        trial.results.append(result)
        if result.output:
            trial.steps.append(Said("assistant", result.output))
        trial.turns += result.turns
        trial.handoffs += result.handoffs
        trial.citations += result.citations
        trial.escalated |= result.finish_reason == "escalated"
        return list(result.approvals)

    def _fail(self, expected: str, happened: str) -> _Over:
        self._trial.failures.append(Failure(expected, happened))
        return _Over()


async def _grade(case: Case, trial: Trial, models: Models) -> None:
    """Judges cost money, so they come last, and only while the trial may still pass."""
    for check in sorted(case.expect, key=lambda check: isinstance(check, Judged)):
        try:
            if not isinstance(check, Check):
                trial.failures += filter(None, [await run_function(check, trial)])
                continue
            if isinstance(check, Judged):
                happened = None if trial.failures else await check.ask(trial, models)
            else:
                happened = check.grade(trial)
        except NotGraded as error:
            trial.error = str(error)
        else:
            if happened is not None:
                trial.failures.append(Failure(str(check), happened))
