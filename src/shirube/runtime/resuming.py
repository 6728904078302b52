"""Takes up a run whose id is already known, from what its history says."""

from shirube.errors import RunConflictError
from shirube.guardrails.runner import Answer, Blocked
from shirube.messages import Message
from shirube.model.cost import Charge
from shirube.runtime.answers import blocked_ending, ending_for
from shirube.runtime.asking import end_with_block
from shirube.runtime.handoffs import hand_over
from shirube.runtime.history import exchange_starts, mark, paired
from shirube.runtime.records import fingerprint
from shirube.runtime.rulings import as_request
from shirube.runtime.run import Ending, Run


async def resume(run: Run) -> bool:
    """Restore the run's progress. Returns false if its prompt must still be put to the model."""
    conversation, earlier = run.conversation, run.conversation.earlier
    if earlier:
        run.setups = list(earlier.details.get("setups", ()))
        run.recorder.traces[:0] = earlier.traces
    if earlier and earlier.status == "completed" and not conversation.bound:
        # The window may have moved past it since.
        ids = (earlier.user_id, earlier.session_id, earlier.first_seq, earlier.end_seq)
        stored = await conversation.store.sessions.read(*ids)
        if stored and stored[-1].run_id == run.id:
            conversation.messages = paired(run.screen.history(stored))
    messages = conversation.messages
    own = [message for message in messages if message.run_id == run.id]
    if not own:
        return False
    if mark(own[0], "fingerprint") not in (None, fingerprint(run.prompt)):
        raise RunConflictError(f"The run id {run.id!r} was already used with another prompt.")

    finished = bool(mark(own[-1], "final"))
    run.opening = own[max(exchange_starts(own), default=0)]
    try:
        for message in own:
            await _relive(run, message, finished)
    except Blocked as blocked:
        end_with_block(run, blocked.reason)
        return True
    run.charges_saved = len(run.bill.charges)
    if finished:
        end = next(index for index, message in enumerate(messages) if message is own[-1])
        del messages[end + 1 :]
        await _replay(run, own[-1])
    # If other runs have spoken since, the model needs the question again.
    return finished or messages[-1] is own[-1]


async def earlier_calls(run: Run) -> list[Message]:
    """The replies in which earlier attempts called tools, in the window or before it."""
    conversation = run.conversation
    messages = conversation.messages
    if conversation.earlier and conversation.window.start:
        ids = (run.context.user_id, conversation.id, 0, conversation.window.start)
        messages = await conversation.store.sessions.read(*ids) + messages
    return [message for message in messages if message.run_id == run.id and message.tool_calls]


async def _relive(run: Run, message: Message, finished: bool) -> None:
    for row in mark(message, "charges") or ():
        run.bill.add(Charge.from_json(row))
    if message.role == "assistant" and mark(message, "charges"):
        run.turns += 1
        run.model, run.complexity = run.bill.charges[-1].model, mark(message, "complexity")
    if mark(message, "repair"):
        run.repairs += 1
    for target in run.agent.handoffs.values():
        if target.name == mark(message, "handoff"):
            await hand_over(run, target, checked=finished)
    if approval_id := mark(message, "approval"):
        stored = await run.conversation.store.approvals.get(approval_id)
        if stored and all(request.id != approval_id for request in run.deferred):
            tool = run.agent.tools.get(stored.tool)
            run.deferred.append(await as_request(stored, run.conversation.vault, tool))


async def _replay(run: Run, answer: Message) -> None:
    run.replayed = True
    await run.look_up()
    if mark(answer, "blocked"):
        run.ending = blocked_ending(run, answer.text)
        return
    if isinstance(run.agent.instructions, str):
        run.screen.instructions(run.agent.instructions)  # What they contain may be shown.
    shown = run.screen.show(answer.text, in_json=run.output is not None and not run.deferred)
    try:
        run.ending = ending_for(run, Answer(shown, answer.text))
    except ValueError as error:  # The agent's `output=` has changed since.
        run.ending = Ending(shown, answer.text, ValueError(run.scrub(str(error))))
