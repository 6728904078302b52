"""The ways in which a text becomes a run's answer."""

from typing import Any

from shirube.errors import ApprovalError, OutputValidationError
from shirube.events import TextReset, TextStreamed
from shirube.guardrails.placeholders import UnknownPlaceholder
from shirube.guardrails.runner import Answer
from shirube.guardrails.typed import number_fields, restored, with_numbers
from shirube.results import FinishReason
from shirube.runtime.run import Run
from shirube.runtime.steps import Finish

_LEFT_TO_STAFF = "A person will take it from here."
_UNFINISHED = "I could not finish this in the steps that I am allowed. Some of it may be done."


def parse(run: Run, answer: Answer, reason: FinishReason) -> Finish:
    """Raises `ValueError` if the answer must fit `output=` and does not."""
    parsed: Any = None
    if run.output and run.state.deferred:
        parsed = ApprovalError(
            "This run ended with approvals pending, so it has no typed answer yet. "
            "Decide result.approvals, and read the result of approve() or deny()."
        )
    elif run.output:
        guard, masked = run.guard, answer.masked
        fields = number_fields(masked, guard.placeholders, run.output.strings_for_numbers)
        try:
            parsed = run.output.parse(restored(masked, fields, guard.placeholders))
        except UnknownPlaceholder as error:
            raise ValueError(str(error)) from None
        if fields:  # Only the whole answer tells that these are numbers, so it is shown again.
            numbered = with_numbers(masked, fields, guard.placeholders, guard.rails.show)
            answer = Answer(guard.show(numbered, in_json=True), masked)
            run.outlet.add(TextReset("replaced"))
            run.outlet.add(TextStreamed(answer.shown))
    return Finish(answer.shown, answer.masked, parsed=parsed, reason=reason)


def parse_or_explain(run: Run, answer: Answer, reason: FinishReason) -> Finish:
    """For an answer that cannot be repaired. Reading its typed value raises the problem."""
    try:
        return parse(run, answer, reason)
    except ValueError as error:
        problem = run.guard.scrub(f"The answer does not fit output=. {error}")
        unfit = OutputValidationError(problem, raw=answer.masked)
        parsed = unfit if reason == "max_turns" else ValueError(problem)
        return Finish(answer.shown, answer.masked, parsed=parsed, reason=reason)


def final(run: Run, finish: Finish, marks: dict[str, Any]) -> Finish:
    """Add the answer to the conversation, marked as the end of its run."""
    marks["final"] = True
    if finish.reason == "blocked":
        marks["blocked"] = True
    elif finish.reason != "stop":
        marks["finish"] = finish.reason
    run.say("assistant", finish.masked, marks)
    return finish


def last_word(run: Run, answer: Answer, marks: dict[str, Any]) -> Finish:
    """The answer at `max_turns`. The user gets one even if the model had nothing to say."""
    if not answer.shown.strip():
        answer = Answer(_UNFINISHED, _UNFINISHED)
        run.outlet.add(TextStreamed(_UNFINISHED))
    return final(run, parse_or_explain(run, answer, "max_turns"), marks)


def refused(run: Run, reason: str) -> Finish:
    """A guardrail's reason as the answer, with nothing added to the conversation."""
    error = OutputValidationError(
        f"A guardrail answered in the model's place: {reason}", raw=reason
    )
    shown = run.guard.show(reason)
    run.outlet.add(TextStreamed(shown))
    return Finish(shown, masked=reason, parsed=error if run.output else None, reason="blocked")


def blocked(run: Run, reason: str) -> Finish:
    """A guardrail's reason as the answer, in the place of the model's."""
    return final(run, refused(run, reason), run.state.spending_marks())


def escalated(run: Run) -> Finish:
    """The agent is silent for staff. The stored ending is empty, and only the caller gets words."""
    final(run, Finish("", "", reason="escalated"), run.state.spending_marks())
    return left_to_staff(run)


def left_to_staff(run: Run) -> Finish:
    error = OutputValidationError("The conversation is with staff, so the run has no answer.")
    run.outlet.add(TextStreamed(_LEFT_TO_STAFF))
    parsed = error if run.output else None
    return Finish(_LEFT_TO_STAFF, _LEFT_TO_STAFF, parsed=parsed, reason="escalated")


def demand_repair(run: Run, answer: Answer, problem: str) -> None:
    """Tell the model what was wrong, or raise if it has had all its chances."""
    problem, repairs = run.guard.scrub(problem), run.state.repairs
    if repairs >= run.entry.output_retries:
        raise OutputValidationError(
            f"The answer does not fit output=, after {repairs} repairs. {problem}",
            raw=answer.masked,
        )
    demand = f"That answer cannot be used. {problem}\nReply again with only the corrected JSON."
    run.say("user", demand, {"repair": True})
