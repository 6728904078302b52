"""Step 4 of a run: the calls of one reply, in parallel.

The calls are saved before any of them starts, and each result as it arrives. So a call with no
result is always one that may have run, and a finished one is never run again.
"""

import asyncio
import contextvars
from collections.abc import AsyncGenerator

from shirube._secrets import REDACTED
from shirube.errors import ToolError
from shirube.events import Event, HandoffStarted, TextStreamed, ToolCompleted, ToolStarted
from shirube.guardrails.runner import Blocked
from shirube.messages import ToolCall
from shirube.runtime import history
from shirube.runtime.asking import end_with_block
from shirube.runtime.gate import Checked, Gate, Outcome
from shirube.runtime.handoffs import decide_transfers, hand_over
from shirube.runtime.permission import permit
from shirube.runtime.plugins import notify
from shirube.runtime.run import Run

# The run whose tool is executing, for an agent that is consulted as a tool.
calling_run: contextvars.ContextVar[Run] = contextvars.ContextVar("shirube_calling_run")

_CUT_OFF = "Not run: the token limit truncated this reply. Call again, with shorter arguments."
_WOULD_LOSE_SECRET = (
    f"Not run: {REDACTED} stands for a secret that you were not shown, and to write it back would "
    "destroy that secret. Leave it out, or change only the other parts."
)


async def run_calls(run: Run) -> AsyncGenerator[Event, None]:
    conversation, calls, run.calls = run.conversation, run.calls, ()
    reply_at = len(conversation.messages) - 1
    masked = conversation.messages[reply_at].tool_calls
    batch = _Batch(run)
    transfers, specialist = ({}, None) if run.calls_cut_off else decide_transfers(run, calls)
    work = [pair for pair in zip(calls, masked, strict=True) if pair[0].id not in transfers]
    for _, call in work:
        yield ToolStarted(call.name, call.id, call.arguments)

    for call in masked if transfers else ():
        if outcome := transfers.get(call.id):
            batch.record(call, outcome)
    await conversation.save()
    run.deadline.check()
    if len(work) == 1 and not callable(run.request.approval):
        yield await batch.call(*work[0])  # Nothing can happen meanwhile, so it needs no task.
    elif work:
        news = batch.start(work)
        for _ in work:
            while True:
                event = await news.get()
                if isinstance(event, BaseException):
                    raise event
                yield event
                if isinstance(event, ToolCompleted):
                    break
    if len(calls) > 1:
        conversation.messages[reply_at:] = history.paired(conversation.messages[reply_at:])

    batch.conclude()
    if specialist:
        yield HandoffStarted(run.agent.name, specialist.name)
        try:
            await hand_over(run, specialist)
        except Blocked as blocked:
            yield TextStreamed(end_with_block(run, blocked.reason))


def _has_read_redacted(run: Run) -> bool:
    return any(history.mark(message, "redacted") for message in run.conversation.messages)


class _Batch:
    __slots__ = ("_gate", "_news", "_outcomes", "_run", "_tainted")

    def __init__(self, run: Run) -> None:
        self._run = run
        self._gate = Gate(run.screen, (run.parent or run).conversation.id, run.look_up)
        self._tainted = run.tainted  # The model chose these calls before it read their results.
        self._outcomes: list[tuple[ToolCall, Outcome]] = []
        self._news: asyncio.Queue[Event | BaseException] | None = None

    def start(self, work: list[tuple[ToolCall, ToolCall]]) -> asyncio.Queue[Event | BaseException]:
        news = self._news = asyncio.Queue()

        async def report(call: ToolCall, masked: ToolCall) -> None:
            try:
                news.put_nowait(await self.call(call, masked))
            except (Exception, asyncio.CancelledError) as error:
                news.put_nowait(error)

        self._run.tasks = [asyncio.create_task(report(*pair)) for pair in work]
        return news

    async def call(self, call: ToolCall, masked: ToolCall) -> ToolCompleted:
        run = self._run
        data = {"tool": call.name, "call_id": call.id, "arguments": masked.arguments}
        with run.recorder.span("tool.call", data | {"agent": run.agent.name}) as trace:
            token = calling_run.set(run)
            try:
                outcome = await self._through_gate(call, masked)
            finally:
                calling_run.reset(token)
            text = self.record(masked, outcome)
            trace.data.update(status=outcome.status, result=text[:2000])
            if outcome.status not in ("ok", "pending"):
                trace.error = text[:2000]
        await run.conversation.save()
        if hooks := run.entry.hooks.on_after_tool:
            await notify(hooks, run.scrub, run.context, masked, text)
        return ToolCompleted(call.name, call.id, text, outcome.status)

    def record(self, call: ToolCall, outcome: Outcome) -> str:
        run, marks = self._run, dict(outcome.marks)
        if outcome.status != "ok":
            marks["status"] = outcome.status
        if outcome.status == "unknown":
            run.doubts.add(call.name)
        if run.tainted_by_consulting.pop(call.name, False):
            marks["untrusted"] = True
        run.tainted = run.tainted or "untrusted" in marks
        run.unstarted.discard(call.id)
        self._outcomes.append((call, outcome))
        return run.say("tool", outcome.content, marks or None, answering=call).text

    def conclude(self) -> None:
        """Raise what must end the run. Every call has finished and been recorded by now."""
        run, slip = self._run, None
        for call, outcome in self._outcomes:
            if outcome.tripwire:
                raise outcome.tripwire
            if outcome.status == "invalid":
                slip = call, outcome
        run.slips = run.slips + 1 if slip else 0
        if slip and run.slips > run.entry.tool_retries:
            name = run.scrub(slip[0].name[:100])
            raise ToolError(
                f"The model called {name!r} wrongly, and has used up its "
                f"{run.entry.tool_retries} tool_retries: {slip[1].content}",
                tool=name,
            )

    async def _through_gate(self, call: ToolCall, masked: ToolCall) -> Outcome:
        run, gate = self._run, self._gate
        if run.calls_cut_off:
            return gate.refuse("invalid", _CUT_OFF)
        tool = run.equipment.tools.get(call.name)
        if tool is None:
            names = ", ".join(each.name for each in run.equipment.declarations) or "none"
            return gate.refuse(
                "invalid", f"Unknown tool {call.name[:100]!r}. Valid tools: {names}."
            )
        if REDACTED in call.arguments and not tool.read_only and _has_read_redacted(run):
            return gate.refuse("blocked", _WOULD_LOSE_SECRET)
        doubted = False

        async def permitted(checked: Checked) -> Outcome | None:
            nonlocal doubted
            doubted = tool.name in run.doubts and not (tool.read_only or tool.idempotent)
            announce = self._news.put_nowait if self._news else run.events.append
            held = await permit(run, checked, doubted, self._tainted, announce)
            if held is None:
                run.unstarted.discard(call.id)
            return held

        outcome = await gate.call(tool, call, permitted, ruled_on=run.carrying_out_ruling)
        return outcome._replace(marks={**outcome.marks, "doubted": True}) if doubted else outcome
