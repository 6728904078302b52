"""What a caller is told when a request fails.

An exception's own text can name a model, a host, a guardrail or another person. So it goes to the
log, and the caller gets one of the fixed texts here.
"""

import logging

from shirube.errors import EscalatedError, GuardrailTripwireError, ModelError, ShirubeError
from shirube.serve.replies import Failure

log = logging.getLogger("shirube.serve")

_UNANSWERED = "The agent could not finish its answer."
_UNAVAILABLE = "A service that the agent needs is unavailable. Try again shortly."
_WITH_STAFF = "This conversation is with staff, or waiting for them. Write through /conversations."

# By code: the status, whether the same request could succeed later, and the text.
KINDS: dict[str, tuple[int, bool, str]] = {
    "unauthorized": (401, False, "Sign in, and try again."),
    "forbidden": (403, False, "You may not do this."),
    "not_found": (404, False, "There is nothing here."),
    "method_not_allowed": (405, False, "This address does not take that method."),
    "body_timeout": (408, True, "The request's body took too long to arrive."),
    "run_conflict": (409, False, "That key or session was already used for another request."),
    "approval_error": (409, False, "This approval can no longer be decided."),
    "body_too_large": (413, False, "The request is too large."),
    "unsupported_media_type": (415, False, "Send JSON, with Content-Type: application/json."),
    "invalid_request": (422, False, "The request is not valid."),
    "guardrail_tripwire": (422, False, "A guardrail stopped this request."),
    "too_many_runs": (429, True, "Too many runs are under way. Try again shortly."),
    "too_many_requests": (429, True, "Too many messages or connections are waiting."),
    "too_many_visitors": (429, True, "Too many new visitors have come. Try again shortly."),
    "internal_error": (500, False, "The server failed. Its log says why."),
    "model_error": (502, False, "The model gave no usable reply."),
    "tool_error": (502, False, _UNANSWERED),
    "output_validation": (502, False, _UNANSWERED),
    "max_turns": (502, False, _UNANSWERED),
    "budget_exceeded": (502, False, _UNANSWERED),
    "text_reset": (502, True, "The text that was sent has been taken back. Discard it."),
    "store_error": (503, True, _UNAVAILABLE),
    "memory_error": (503, True, _UNAVAILABLE),
    "mcp_error": (503, True, _UNAVAILABLE),
    "shutting_down": (503, True, "This server is shutting down. Try again."),
    "timeout": (504, True, "The run took too long."),
}


class Problem(Exception):
    """A refusal or failure, in words that are safe to send."""

    def __init__(self, code: str, message: str | None = None) -> None:
        self.code = code
        self.status, self.retryable, usual = KINDS[code]
        self.headers = {"Retry-After": "1"} if self.status in (429, 503) else {}
        super().__init__(message or usual)

    def to_json(self) -> Failure:
        return {"code": self.code, "message": str(self), "retryable": self.retryable}


def problem_for(error: BaseException) -> Problem:
    """What to say about `error`. Whatever that leaves out is logged."""
    if isinstance(error, Problem):
        return error
    if not isinstance(error, ShirubeError):
        log.error("A request failed.", exc_info=error)
        return Problem("internal_error")
    problem = Problem(error.code if error.code in KINDS else "internal_error")
    if isinstance(error, GuardrailTripwireError) and error.guardrail == "max_input_chars":
        problem = Problem(error.code, error.reason)
    if isinstance(error, EscalatedError):
        problem = Problem(error.code, _WITH_STAFF)
    if isinstance(error, ModelError):
        problem.retryable = error.retryable
    run = error.partial.run_id if error.partial else "A request"
    level = logging.ERROR if problem.status >= 500 else logging.INFO
    log.log(level, "%s failed with %s: %s", run, error.code, error)
    return problem
