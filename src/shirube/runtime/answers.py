"""Decides what a model's last text amounts to: the run's answer, or something to repair."""

from typing import Any

from shirube.errors import ApprovalError, OutputValidationError
from shirube.guardrails.placeholders import UnknownPlaceholder
from shirube.guardrails.runner import Answer
from shirube.runtime.run import Ending, Run


def ending_for(run: Run, answer: Answer) -> Ending:
    """Raises `ValueError` if the answer must fit `output=` and does not."""
    return Ending(answer.shown, answer.masked, _parsed(run, answer.masked))


def blocked_ending(run: Run, reason: str) -> Ending:
    error = OutputValidationError(
        f"A guardrail answered in the model's place: {reason}", raw=reason
    )
    return Ending(run.screen.show(reason), reason, error if run.output else None)


def demand_repair(run: Run, answer: Answer, problem: str) -> None:
    """Tell the model what was wrong, or raise if it has had all its chances."""
    problem = run.scrub(problem)
    if run.repairs >= run.entry.output_retries:
        raise OutputValidationError(
            f"The answer does not fit output=, after {run.repairs} repairs. {problem}",
            raw=answer.masked,
        )
    run.repairs += 1
    demand = f"That answer cannot be used. {problem}\nReply again with only the corrected JSON."
    run.say("user", demand, {"repair": True})


def _parsed(run: Run, masked: str) -> Any:
    if run.output is None:
        return None
    if run.deferred:
        return ApprovalError(
            "This run ended with approvals pending, so it has no typed answer yet. "
            "Decide result.approvals, and read the result of approve() or deny()."
        )
    try:
        return run.output.parse(run.screen.placeholders.restore(masked, in_json=True))
    except UnknownPlaceholder as error:
        raise ValueError(str(error)) from None
