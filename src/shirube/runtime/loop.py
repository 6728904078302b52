"""The agent loop. This is the only file that decides what a run does next."""

from shirube._concurrency import settle
from shirube.errors import MaxTurnsError, ToolError
from shirube.events import HandoffStarted, RunStarted, TextReset
from shirube.guardrails.runner import Blocked
from shirube.history import NOTICE
from shirube.runtime import answers, decisions
from shirube.runtime.approvals import ApprovalPolicy
from shirube.runtime.delegation import hand_off
from shirube.runtime.model_call import ModelCaller, ModelTurn
from shirube.runtime.records import fingerprint, record_of
from shirube.runtime.resume import resume
from shirube.runtime.run import Run
from shirube.runtime.steps import AskModel, Finish, HandOff, RunTools, Step
from shirube.runtime.tool_calls import BatchResult, ToolBatch, cut_off

_LAST_TURN = (
    f"{NOTICE} You have used all the steps allowed for this message, and no tool can be "
    "called now. Tell the user what has been done, and what has not."
)


async def run_steps(run: Run) -> Finish:
    """Take steps until there is an answer. `driver.py` saves it, or cleans up after an error."""
    model, approvals = ModelCaller(run), ApprovalPolicy(run)
    step = await begin(run, model, approvals)
    while not isinstance(step, Finish):
        try:
            match step:
                case AskModel():
                    step = await ask_model(run, model)
                case RunTools():
                    step = after_tools(run, await ToolBatch(run, step, approvals).run())
                case HandOff(specialist):
                    run.outlet.add(HandoffStarted(run.state.agent.name, specialist.name))
                    await hand_off(run, specialist)
                    step = AskModel()
        except Blocked as blocked:
            step = answers.blocked(run, blocked.reason)
    return step


async def begin(run: Run, model: ModelCaller, approvals: ApprovalPolicy) -> Step:
    """A run starts from a new prompt, from a decision, or from an earlier attempt at itself."""
    request, state = run.request, run.state
    run.outlet.add(RunStarted(run.id, run.entry.name))
    await run.drain()  # A stream's reader has each event before anything more happens.
    await run.unlock()  # Masking needs the vault's key.

    # The input guardrails come first. Nothing has been read, written or sent yet.
    decision = request.decision
    try:
        if decision:
            decision = await decisions.check_result(run.guard, decision)
        elif request.prompt:
            # A consulted agent's prompt is written by a model, so nothing in it is the user's own.
            state.start(await run.guard.prompt(request.prompt, own=not run.nested))
    except Blocked as blocked:
        return answers.refused(run, blocked.reason)

    if request.lease:  # A live conversation's run. Its messages were checked when they were sent.
        return await begin_live(run, approvals)

    await run_before_hooks(run)
    await run.log.open(run.guard, lambda: record_of(run))
    await run.control.open(run)  # Raises if the conversation is with staff.
    if request.run_id and (step := await resume(run)):
        return step
    await approvals.report_closed_requests()  # The model still believes them to be pending.
    if decision:
        return await decisions.execute_decision(run, decision, model.builder)
    marks = run.log.prompt_marks()
    if request.run_id:  # So that a retry with another prompt can be refused.
        marks["fingerprint"] = fingerprint(state.prompt)
    if state.said:  # An earlier attempt asked this too, but other messages have come since.
        marks["retry"] = True
    run.say("user", state.prompt, marks)
    return AskModel()


async def begin_live(run: Run, approvals: ApprovalPolicy) -> Step:
    """Answer what waits in a live conversation, from where any run that died had got to."""
    await run.log.open(run.guard, lambda: record_of(run))
    step = await resume(run) if run.request.run_id else None
    await approvals.report_closed_requests()
    await run.control.open(run)  # Copies the waiting messages into the session.
    await run_before_hooks(run)
    return step or AskModel()


async def run_before_hooks(run: Run) -> None:
    for hook in run.entry.hooks.on_before_run:
        await settle(hook(run.context, run.state.prompt))


async def ask_model(run: Run, model: ModelCaller) -> Step:
    if not await run.control.may_speak(run):  # Raises if the user has stopped the run.
        return answers.escalated(run)
    check_turns(run)
    with run.control.interruptible():
        return after_reply(run, await model.ask())
    # A second message, a stop or a takeover cut the reply off. `may_speak` will tell which.
    return AskModel()


def check_turns(run: Run) -> None:
    """At the limit, either raise or ask for one last answer with the tools switched off."""
    if run.state.turns < run.entry.max_turns or run.state.at_limit:
        return
    if (run.entry.on_max_turns or run.control.on_max_turns) != "answer":
        raise MaxTurnsError(
            f"The run used all {run.entry.max_turns} of its turns without an answer. See "
            'error.partial for what it did. Raise max_turns=, or set on_max_turns="answer".'
        )
    run.say("user", _LAST_TURN, {"limit": True})


def after_reply(run: Run, turn: ModelTurn) -> Step:
    """Add a reply to the conversation. It leads to its tools, to another reply, or to the end."""
    state, answer, marks = run.state, turn.answer, turn.marks | run.state.spending_marks()
    if turn.calls:
        run.say("assistant", answer.masked, marks, calls=turn.masked_calls)
        settled = cut_off(turn.calls) if turn.finish == "length" else {}
        return RunTools(turn.calls, turn.offered, added=turn.added, settled=settled)
    if state.at_limit:
        return answers.last_word(run, answer, marks)
    if turn.finish == "pause":  # The provider broke off a long reply, and will go on with it.
        run.say("assistant", answer.masked, marks)
        return AskModel()
    try:
        finish = answers.parse(run, answer, "length" if turn.finish == "length" else "stop")
    except ValueError as problem:  # It does not fit `output=`.
        run.say("assistant", answer.masked, marks)
        answers.demand_repair(run, answer, str(problem))
        if answer.shown:
            run.outlet.add(TextReset("repair"))
        return AskModel()
    return answers.final(run, finish, marks)


def after_tools(run: Run, batch: BatchResult) -> Step:
    """Every call has its result by now, so the run can safely end here."""
    if batch.tripwire:
        raise batch.tripwire
    if batch.invalid and run.state.invalid_streak > run.entry.tool_retries:
        name = run.guard.scrub((batch.invalid.name or "")[:100])
        raise ToolError(
            f"The model called {name!r} wrongly, and has used up its "
            f"{run.entry.tool_retries} tool_retries: {batch.invalid.text}",
            tool=name,
        )
    return HandOff(batch.specialist) if batch.specialist else AskModel()
