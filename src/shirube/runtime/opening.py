"""Steps 1 and 2 of a run: the input guardrails, and then all that the model should know."""

from shirube._concurrency import settle
from shirube.guardrails.runner import Blocked
from shirube.messages import Message
from shirube.runtime import history
from shirube.runtime.answers import blocked_ending
from shirube.runtime.conversation import user_mark
from shirube.runtime.longterm import recall_for
from shirube.runtime.records import fingerprint, record_of
from shirube.runtime.resuming import earlier_calls, resume
from shirube.runtime.rulings import carry_out
from shirube.runtime.run import Run


async def check_input(run: Run) -> None:
    await run.start_screening()
    if run.request.ruling:
        return
    try:
        # A consulted agent's prompt is written by a model, so nothing in it is the user's own.
        run.prompt = await run.screen.prompt(run.request.prompt, own=run.parent is None)
    except Blocked as blocked:
        run.ending = blocked_ending(run, blocked.reason)


async def load_context(run: Run) -> None:
    conversation, request = run.conversation, run.request
    for hook in run.entry.hooks.on_before_run:
        await settle(hook(run.context, run.prompt))
    await conversation.open(request.history, run.screen, lambda: record_of(run))

    attempted: list[Message] = []
    if request.ruling:
        await carry_out(run, request.ruling)
    elif not (request.run_id and await resume(run)):
        attempted = await earlier_calls(run) if request.run_id else []
        marks = {"fingerprint": fingerprint(run.prompt)} if request.run_id else {}
        if conversation.bound:
            marks["user"] = user_mark(conversation.id, request.user_id)
        run.opening = run.say("user", run.prompt, marks or None)
    if run.ending:
        return

    if dropped := conversation.fit(run.entry.max_history_tokens, run.opening):
        run.recorder.note("history.trim", {"dropped": dropped, "reason": "budget"})
    marked = [message for message in conversation.messages if message.extra]
    if marked or conversation.window.doubts:
        _take_up(run, marked)
    if attempted:  # A model that cannot see what this run has already done might do it again.
        unseen = (message for message in attempted if message not in conversation.messages)
        run.doubts |= {call.name for message in unseen for call in message.tool_calls}
    if run.entry.memory is not None or run.entry.graph:
        await recall_for(run)


def _take_up(run: Run, marked: list[Message]) -> None:
    """What earlier runs left unsettled: doubts, pending approvals and untrusted text."""
    run.doubts = history.doubts(marked, run.conversation.window.doubts)
    run.awaited_tools = {m.name or "" for m in marked if history.mark(m, "approval")}
    # A stranger's text steers the model for as long as it is sent, not only in its own run.
    run.tainted = run.tainted or any(history.mark(message, "untrusted") for message in marked)
