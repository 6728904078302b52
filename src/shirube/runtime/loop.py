"""The agent loop. This is the only file that decides what a run does next."""

from shirube._concurrency import settle
from shirube.errors import MaxTurnsError, ToolError
from shirube.events import HandoffStarted, RunStarted, TextReset
from shirube.guardrails.runner import Blocked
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
    "[System notice] You have used all the steps allowed for this message, and no tool can be "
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
    await run.drain()
    await run.unlock()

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

    if request.lease:  # It answers what was sent to its conversation, which has been checked.
        return await begin_live(run, approvals)

    await announce(run)
    await run.log.open(run.guard, lambda: record_of(run))
    await run.control.open(run)
    if request.run_id and (step := await resume(run)):
        return step
    await approvals.report_closed_requests()
    if decision:
        return await decisions.carry_out(run, decision, model.builder)
    marks = run.log.prompt_marks()
    if request.run_id:
        marks["fingerprint"] = fingerprint(state.prompt)
    if state.said:  # An earlier attempt, after which something else was said.
        marks["retry"] = True
    run.say("user", state.prompt, marks)
    return AskModel()


async def begin_live(run: Run, approvals: ApprovalPolicy) -> Step:
    await run.log.open(run.guard, lambda: record_of(run))
    step = await resume(run) if run.request.run_id else None
    await approvals.report_closed_requests()
    await run.control.open(run)
    await announce(run)
    return step or AskModel()


async def announce(run: Run) -> None:
    for hook in run.entry.hooks.on_before_run:
        await settle(hook(run.context, run.state.prompt))


async def ask_model(run: Run, model: ModelCaller) -> Step:
    if not await run.control.may_speak(run):
        return answers.escalated(run)
    check_turns(run)
    with run.control:
        return after_reply(run, await model.ask())
    return AskModel()  # A second message, a stop or a takeover has cut the reply off.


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
        run.say("assistant", answer.masked, marks, turn.masked_calls)
        settled = cut_off(turn.calls) if turn.finish == "length" else {}
        return RunTools(turn.calls, turn.offered, turn.added, settled)
    if state.at_limit:
        return answers.last_word(run, answer, marks)
    if turn.finish == "pause":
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
