"""One turn of the model. Its text reaches the consumer only through the output guardrails."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from shirube.errors import ModelError
from shirube.events import Event, ModelCalled, TextReset, TextStreamed
from shirube.guardrails.runner import Answer, Blocked
from shirube.messages import Message, ToolCall
from shirube.model.chain import Replied, Restart
from shirube.providers import ModelReply
from shirube.runtime.answers import blocked_ending, demand_repair, ending_for
from shirube.runtime.plugins import notify
from shirube.runtime.prompting import question_for
from shirube.runtime.run import Run

_SILENCE = Answer("", "")


async def ask_model(run: Run) -> AsyncGenerator[Event, None]:
    question, screen = await question_for(run), run.screen
    in_json = run.output is not None and not run.deferred
    gate, shown = None, False
    try:
        async with aclosing(run.agent.models.call(question)) as items:
            async for item in items:
                if isinstance(item, str):
                    gate = gate or screen.stream(in_json=in_json)
                    if text := await gate.afeed(item) if gate.awaits else gate.feed(item):
                        shown = True
                        yield TextStreamed(text)
                elif isinstance(item, Restart):
                    if shown:
                        yield TextReset(item.reason)
                    gate, shown = None, False
                else:
                    reply = _count(run, item)
        if gate:
            rest, answer = await gate.finish()
        else:
            answer = await screen.answer(reply.text, in_json=in_json) if reply.text else _SILENCE
            rest = answer.shown
    except Blocked as blocked:
        if shown:
            yield TextReset("blocked")
        yield TextStreamed(end_with_block(run, blocked.reason))
        return

    if rest:
        yield TextStreamed(rest)
    yield ModelCalled(run.model or "", run.agent.name, run.turns, reply.usage)
    repairs = run.repairs
    message = _take(run, reply, answer)
    if hooks := run.entry.hooks.on_after_model:
        masked = replace(reply, text=answer.masked, tool_calls=message.tool_calls)
        await notify(hooks, run.scrub, run.context, masked)
    if run.repairs > repairs and (shown or rest):
        yield TextReset("repair")


def end_with_block(run: Run, reason: str) -> str:
    """A guardrail's reason becomes the run's answer. Returns it as the user sees it."""
    run.ending = blocked_ending(run, reason)
    run.say("assistant", reason, _marks(run) | {"final": True, "blocked": True})
    return run.ending.shown


def _count(run: Run, replied: Replied) -> ModelReply:
    """A reply is paid for, whatever becomes of it."""
    reply = replied.reply
    run.turns += 1
    run.model = replied.charge.model
    run.bill.add(replied.charge)
    if reply.finish == "refusal":
        # The user's own output rails have not seen this text.
        said = "" if run.screen.rails.output else run.scrub(reply.text[:500])
        raise ModelError(f"{run.model} refused to answer. {said}".strip(), kind="refusal")
    if reply.finish == "length" and not (reply.text or reply.tool_calls):
        raise ModelError(
            f"{run.model} reached its token limit before it wrote anything. The limit includes "
            "reasoning: raise max_tokens=, or lower reasoning_effort=.",
            kind="truncated",
        )
    return reply


def _take(run: Run, reply: ModelReply, answer: Answer) -> Message:
    """Put a reply in the history, and set out what follows: tools, a repair, or the end."""
    marks = _marks(run)
    if reply.state:
        marks["state"] = reply.state
    if reply.tool_calls and not run.repairs:
        run.calls, run.calls_cut_off = _distinct(reply.tool_calls), reply.finish == "length"
        run.unstarted = {call.id for call in run.calls}
        masked = tuple(_masked(run, call) for call in run.calls)
        return run.say("assistant", answer.masked, marks or None, masked)
    if reply.tool_calls:  # Made while tools were switched off. They are dropped, not run.
        marks.pop("state", None)
    if reply.finish == "pause":
        return run.say("assistant", answer.masked, marks)
    try:
        run.ending = ending_for(run, answer)
    except ValueError as error:
        problem = str(error)
    else:
        return run.say("assistant", answer.masked, marks | {"final": True})
    message = run.say("assistant", answer.masked, marks)
    demand_repair(run, answer, problem)
    return message


def _marks(run: Run) -> dict[str, Any]:
    """What a later attempt at this run needs. Only a run on record can have one."""
    if not (run.request.run_id or run.conversation.keeps_record):
        return {}
    charges, run.charges_saved = run.bill.charges[run.charges_saved :], len(run.bill.charges)
    return {"charges": [charge.to_json() for charge in charges], "complexity": run.complexity}


def _masked(run: Run, call: ToolCall) -> ToolCall:
    arguments = run.screen.mask(call.arguments, in_json=True)
    return call if arguments is call.arguments else ToolCall(call.id, call.name, arguments)


def _distinct(calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
    """Results and approvals bind to calls by id, so no two in one reply may share one."""
    if len({call.id for call in calls}) == len(calls):
        return calls
    return tuple(replace(call, id=f"{call.id}_{index}") for index, call in enumerate(calls))
