"""Events, results and approvals as JSON values. This needs none of the `serve` extra.

These are the operator's view: an approval has its real arguments, and an error its own text.
`viewing` narrows them to what the person in the conversation may see.
"""

from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python

from shirube._secrets import strip_secrets
from shirube.approvals import ApprovalRequest
from shirube.errors import ShirubeError
from shirube.events import ApprovalRequested, Event, ModelCalled, RunCompleted, RunFailed
from shirube.results import RunResult
from shirube.usage import Usage


def event_to_json(event: Event) -> dict[str, Any]:
    """The event's `type`, and its fields under their own names."""
    data = {"type": event.type, **event.data}
    match event:
        case RunCompleted(result):
            data["result"] = result_to_json(result)
        case RunFailed(error):
            data["error"] = error_to_json(error)
        case ApprovalRequested(request):
            data["request"] = approval_to_json(request)
        case ModelCalled(usage=usage):
            data["usage"] = usage_to_json(usage)
    return data


def result_to_json(result: RunResult[Any]) -> dict[str, Any]:
    """A result without its messages, traces and events, or the real values of `output_parsed`."""
    return {
        "run_id": result.run_id,
        "output": result.output,
        "agent_name": result.agent_name,
        "handoffs": list(result.handoffs),
        "model": result.model,
        "complexity": result.complexity,
        "usage": usage_to_json(result.usage),
        "cost_usd": result.cost_usd,
        "turns": result.turns,
        "duration_ms": result.duration_ms,
        "approvals": [approval_to_json(request) for request in result.approvals],
    }


def approval_to_json(request: ApprovalRequest) -> dict[str, Any]:
    """A request with the real values that its tool would be given."""
    arguments = to_jsonable_python(
        dict(request.arguments), bytes_mode="base64", inf_nan_mode="strings", fallback=str
    )
    return {
        "id": request.id,
        "tool": request.tool,
        "arguments": arguments,
        "user_id": request.user_id,
        "session_id": request.session_id,
        "reason": request.reason,
        "expires_at": request.expires_at.isoformat(),
        "call_id": request.call_id,
    }


def error_to_json(error: BaseException) -> dict[str, str]:
    """An error's code and text. Another library's text has not been masked, so it is left out."""
    if isinstance(error, ShirubeError):
        return {"code": error.code, "message": strip_secrets(str(error))}
    return {"code": "internal_error", "message": f"The run stopped with {type(error).__name__}."}


def usage_to_json(usage: Usage) -> dict[str, int]:
    """Every count, and their total."""
    return {**asdict(usage), "total_tokens": usage.total_tokens}
