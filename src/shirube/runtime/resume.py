"""Resumes a run whose id is already known, from what its messages say."""

from dataclasses import replace

from shirube.errors import RunConflictError
from shirube.events import TextStreamed
from shirube.guardrails.runner import Answer, Blocked
from shirube.history import mark
from shirube.messages import Message
from shirube.results import FinishReason
from shirube.runtime import answers
from shirube.runtime.delegation import hand_off
from shirube.runtime.records import fingerprint
from shirube.runtime.requests import as_request
from shirube.runtime.run import Run
from shirube.runtime.steps import AskModel, Finish


async def resume(run: Run) -> AskModel | Finish | None:
    """The step that an earlier attempt had reached, or `None` if the prompt must be put anew.

    Loading the session has already restored the run's turns, cost and repairs.
    """
    log, state = run.log, run.state
    if log.earlier:
        run.sent.restore(log.earlier.details)
        run.recorder.restore(log.earlier.traces)
    own = [message for message in log.messages if message.run_id == run.id]
    if not own:
        return None
    if state.said and mark(state.said[0], "fingerprint") not in (None, fingerprint(state.prompt)):
        raise RunConflictError(f"The run id {run.id!r} was already used with another prompt.")

    finished = bool(mark(own[-1], "final"))
    try:
        for name in filter(None, (mark(message, "handoff") for message in own)):
            for specialist in state.agent.handoffs.values():
                if specialist.name == name:
                    await hand_off(run, specialist, checked=finished)
    except Blocked as blocked:
        return answers.blocked(run, blocked.reason)
    for request_id in state.deferred:
        if stored := await log.store.approvals.get(request_id):
            tool = run.entry.agent_named(stored.agent).tools.get(stored.tool)
            state.know_request(await as_request(stored, log.vault, tool))
    if finished:
        return await _replay(run, own[-1])
    # If anything has been said or taken back since, the model needs the question again.
    last = own[-1]
    is_latest = log.messages[-1] is last and not (mark(last, "cut_short") or mark(last, "rewound"))
    return AskModel() if is_latest else None


async def _replay(run: Run, answer: Message) -> Finish:
    guard, instructions = run.guard, run.state.agent.instructions
    run.log.end_at(answer)
    guard.notice(answer.text)
    await guard.look_up()
    if mark(answer, "finish") == "escalated":
        return replace(answers.left_to_staff(run), replayed=True)
    if mark(answer, "blocked"):
        return replace(answers.refused(run, answer.text), replayed=True)
    if isinstance(instructions, str):
        guard.instructions(instructions)  # What they contain may be shown.
    shown = guard.show(answer.text, in_json=run.wants_json)
    run.outlet.add(TextStreamed(shown))
    reason: FinishReason = mark(answer, "finish") or "stop"
    # The agent's `output=` may have changed since.
    return replace(answers.parse_or_explain(run, Answer(shown, answer.text), reason), replayed=True)
