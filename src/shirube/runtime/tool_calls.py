"""Runs the calls of one reply, in parallel.

The calls are saved before any of them starts, and each result as it arrives. So a call with no
result is always one that may have run, and a finished one is never run again.
"""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from shirube._observers import notify
from shirube._secrets import REDACTED
from shirube.errors import GuardrailTripwireError
from shirube.events import ToolCompleted, ToolStarted
from shirube.history import OUTCOME_UNKNOWN
from shirube.messages import Message, ToolCall
from shirube.runtime.approvals import ApprovalPolicy
from shirube.runtime.delegation import decide_transfers
from shirube.runtime.gate import Checked, Gate, Outcome
from shirube.runtime.run import Run
from shirube.runtime.spec import AgentSpec
from shirube.runtime.steps import RunTools
from shirube.tools.results import encode_error

_SECONDS_TO_STOP = 5
_CUT_OFF = "Not run: the token limit truncated this reply. Call again, with shorter arguments."
NOT_RUN = "Not run: the run stopped before this call started."
_WOULD_LOSE_SECRET = (
    f"Not run: {REDACTED} stands for a secret that you were not shown, and to write it back would "
    "destroy that secret. Leave it out, or change only the other parts."
)


class CallScope(NamedTuple):
    """For an agent that is consulted as a tool: who calls, and the marks of the call's result."""

    run: Run
    marks: dict[str, Any]


current_call: ContextVar[CallScope] = ContextVar("shirube_current_call")


class BatchResult(NamedTuple):
    """What, of a reply's results, bears on the next step.

    Attributes:
        specialist: The agent to which a call has transferred the conversation.
        invalid: The result of a call that named no tool on offer, or had invalid arguments.
        tripwire: The error of a guardrail that ends the run.
    """

    specialist: AgentSpec | None
    invalid: Message | None
    tripwire: GuardrailTripwireError | None


class _Call(NamedTuple):
    made: ToolCall
    masked: ToolCall


def cut_off(calls: Sequence[ToolCall]) -> dict[str, Outcome]:
    """The token limit may have truncated the arguments of any call in its reply."""
    return {call.id: Outcome("invalid", encode_error(_CUT_OFF)) for call in calls}


class ToolBatch:
    def __init__(self, run: Run, step: RunTools, approvals: ApprovalPolicy) -> None:
        self._run, self._step, self._approvals = run, step, approvals
        masked = run.log.messages[-1].tool_calls
        self._unanswered = {c.id: _Call(c, m) for c, m in zip(step.calls, masked, strict=True)}
        self._gate = Gate(run.guard, (run.root or run).log.id, run.middleware.wrap_tool)
        self._tainted = run.tainted  # The model chose these calls before it read their results.
        self._started: set[str] = set()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._invalid: Message | None = None
        self._tripwire: GuardrailTripwireError | None = None

    async def run(self) -> BatchResult:
        run, step = self._run, self._step
        try:
            if step.decision:
                await run.commit()  # Whoever loses the race for a request hears of no call.
            calls = [call for call in step.calls if call.id not in step.settled]
            transfers, specialist = decide_transfers(run, calls, step.offered)
            work = [call for id, call in self._unanswered.items() if id not in transfers]
            for _, call in work:
                run.outlet.add(ToolStarted(call.name, call.id, call.arguments))
            await run.drain()
            for id, outcome in transfers.items():
                self._record(self._unanswered[id].masked, outcome)
            await run.commit()
            for group in self._in_groups(work):
                run.deadline.check()
                if len(group) == 1 and not run.request.finish_tools:
                    await self._answer(*group[0])  # Nothing can happen meanwhile: it needs no task.
                else:
                    await self._run_together(group)
        except BaseException:
            run.on_clean_up(self._stop)
            if run.request.finish_tools:
                await self._let_writers_finish()
            raise
        return BatchResult(specialist, self._invalid, self._tripwire)

    def _in_groups(self, calls: list[_Call]) -> Iterator[list[_Call]]:
        """A `sequential` tool's call waits for all before it, and all after it wait for it."""
        group: list[_Call] = []
        for call in calls:
            tool = self._step.offered.get(call.made.name)
            if tool and tool.sequential:
                yield from filter(None, (group, [call]))
                group = []
            else:
                group.append(call)
        if group:
            yield group

    async def _run_together(self, calls: list[_Call]) -> None:
        self._tasks = {call.made.id: asyncio.create_task(self._answer(*call)) for call in calls}
        done, _ = await asyncio.wait(self._tasks.values(), return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()

    async def _answer(self, call: ToolCall, masked: ToolCall) -> None:
        run = self._run
        marks: dict[str, Any] = {}
        data = {"tool": call.name, "call_id": call.id, "arguments": masked.arguments}
        data["agent"] = run.state.agent.name
        with run.recorder.span("tool.call", data) as trace:
            token = current_call.set(CallScope(run, marks))
            try:
                outcome = self._step.settled.get(call.id) or await self._through_gate(call, marks)
            finally:
                current_call.reset(token)
            text = self._record(masked, outcome, marks).text
            trace.data.update(status=outcome.status, result=text[:2000])
            if outcome.status not in ("ok", "pending"):
                trace.error = text[:2000]
        await run.commit()
        if hooks := run.entry.hooks.on_after_tool:
            await notify(hooks, run.guard.scrub, run.context, masked, text)
        run.outlet.add(ToolCompleted(call.name, call.id, text, outcome.status))
        if run.outlet.observers:
            await run.outlet.notify(run.guard.scrub)

    async def _through_gate(self, call: ToolCall, marks: dict[str, Any]) -> Outcome:
        run, gate, step = self._run, self._gate, self._step
        tool = step.offered.get(call.name)
        if tool is None:
            names = ", ".join(step.offered) or "none"
            problem = f"Unknown tool {call.name[:100]!r}. Valid tools: {names}."
            return gate.refuse("invalid", problem)
        if REDACTED in call.arguments and not tool.read_only and run.state.history.has("redacted"):
            return gate.refuse("blocked", _WOULD_LOSE_SECRET)

        async def check_approval(checked: Checked) -> Outcome | None:
            refusal = await self._unless_interrupted()
            held = refusal or await self._approvals.check(
                checked, step, marks, tainted=self._tainted
            )
            return held or await self._unless_interrupted()  # An approver may have taken long.

        def on_start() -> None:
            self._started.add(call.id)
            run.state.start_tool(tool)

        decided = step.decision is not None
        return await gate.call(tool, call, check_approval, on_start=on_start, decided=decided)

    async def _unless_interrupted(self) -> Outcome | None:
        """A call that a person has decided on runs, whoever has the conversation."""
        run = self._run
        if self._step.decision or await (run.root or run).control.may_start_tool():
            return None
        discarded = run.log.lease and run.log.lease.silenced
        return Outcome("error", encode_error(NOT_RUN), {"rewound": True} if discarded else {})

    def _record(
        self, call: ToolCall, outcome: Outcome, marks: dict[str, Any] | None = None
    ) -> Message:
        marks = {**outcome.marks, **(marks or {})}
        if outcome.status != "ok":
            marks["status"] = outcome.status
        tool, own = self._step.offered.get(call.name), self._run.state.agent.tools
        if tool and tool.read_only and (outcome.status == "unknown" or call.name not in own):
            marks["read_only"] = True  # The tool may be gone by the time that this is read.
        del self._unanswered[call.id]
        result = self._run.say("tool", outcome.content, marks, answering=call)
        self._tripwire = self._tripwire or outcome.tripwire
        if outcome.status == "invalid":
            self._invalid = result
        return result

    async def _let_writers_finish(self) -> None:
        """Wait for the tools that stopping could leave half done. A second cancel ends this."""
        names = {call.id: call.name for call in self._step.calls}
        writers = []
        for id, task in self._tasks.items():
            if id in self._started and not self._step.offered[names[id]].read_only:
                writers.append(task)
            else:
                task.cancel()
        current, left = asyncio.current_task(), self._run.time_left
        if writers and current and current.cancelling() < 2:
            await asyncio.wait(writers, timeout=None if left == math.inf else left)

    async def _stop(self) -> None:
        """End the calls that are under way, and give each a result that says what is known."""
        run, step = self._run, self._step
        if running := [task for task in self._tasks.values() if task.cancel()]:
            await asyncio.wait(running, timeout=_SECONDS_TO_STOP)
        for task in self._tasks.values():
            if task.done() and not task.cancelled():
                task.exception()  # The run already has its error.
        for id, (_, call) in list(self._unanswered.items()):
            if id in self._started:
                self._record(call, Outcome("unknown", OUTCOME_UNKNOWN))
            elif id in step.settled:
                self._record(call, step.settled[id])
            elif step.decision:
                request, claim = step.decision.request, step.decision.claim
                run.log.reopen_request(request, claim)
                problem = encode_error(f"{NOT_RUN} Its request is pending again.")
                self._record(call, Outcome("error", problem, {"approval": request.id}))
            else:
                self._record(call, Outcome("error", encode_error(NOT_RUN)))
