"""The table of routes, and the OpenAPI document that is made from it."""

import inspect
import re
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any, NamedTuple

from ag_ui.core import RunAgentInput
from pydantic import BaseModel, TypeAdapter

from shirube.serve import inputs, replies, routes
from shirube.serve.agui import ag_ui
from shirube.serve.problems import KINDS


class Operation(NamedTuple):
    """`takes` is the body of a POST, or the query of a GET. With no `gives`, it streams."""

    method: str
    path: str
    handler: Callable[[Any, Any], Awaitable[Any]]
    takes: type[BaseModel]
    gives: type | None


OPERATIONS = [
    Operation("POST", "/runs", routes.run, inputs.RunBody, replies.RunReply),
    Operation("POST", "/runs/stream", routes.stream_run, inputs.RunBody, None),
    Operation("GET", "/sessions", routes.list_sessions, inputs.ListQuery, replies.SessionList),
    Operation(
        "GET",
        "/sessions/{session_id:path}",
        routes.read_session,
        inputs.SessionQuery,
        replies.SessionPage,
    ),
    Operation(
        "GET", "/approvals", routes.list_approvals, inputs.ApprovalQuery, replies.ApprovalList
    ),
    Operation(
        "POST",
        "/approvals/{approval_id}",
        routes.decide,
        inputs.DecisionBody,
        replies.DecisionReply,
    ),
    Operation("POST", "/ag-ui", ag_ui, RunAgentInput, None),
]

_ID = {"type": "string", "minLength": 1, "maxLength": 256}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Makes the request safe to retry: a known key resumes or replays its run.",
    "schema": _ID,
}
_EVENT_DATA = {"type": "object", "required": ["type"], "properties": {"type": {"type": "string"}}}
_EVENT = {
    "description": "One event of the stream.",
    "type": "object",
    "properties": {
        "event": {"type": "string"},
        "data": {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": _EVENT_DATA,
        },
    },
}
_EXAMPLES: dict[type, object] = {
    inputs.RunBody: {"prompt": "Where is order 9?", "session_id": "chat_9"},
    inputs.DecisionBody: {"approved": True},
    RunAgentInput: {
        "threadId": "chat_9",
        "runId": "1",
        "messages": [{"id": "1", "role": "user", "content": "And order 10?"}],
    },
}
_STREAM = {"text/event-stream": {"schema": _EVENT}}


def document(title: str) -> dict[str, Any]:
    shapes: list[Any] = [replies.ErrorReply, replies.Health]
    shapes += [each.gives for each in OPERATIONS if each.gives]
    shapes += [each.takes for each in OPERATIONS if each.method == "POST"]
    schemas, shared = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in shapes],
        ref_template="#/components/schemas/{model}",
    )
    content = {shape: {"application/json": {"schema": it}} for (shape, _), it in schemas.items()}
    errors = {
        str(status): {"description": _codes(status), "content": content[replies.ErrorReply]}
        for status, _, _ in KINDS.values()
    }
    healthy = {"description": "Healthy.", "content": content[replies.Health]}
    health = {
        "operationId": "health",
        "description": "Whether this process can take runs. It needs no credentials.",
        "responses": {"200": healthy, **errors},
    }
    paths = {
        each.path.replace(":path", ""): {each.method.lower(): _describe(each, content, errors)}
        for each in OPERATIONS
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": version("shirube-ai")},
        "paths": {**paths, "/health": {"get": health}},
        "components": {"schemas": shared["$defs"]},
    }


def _describe(
    operation: Operation, content: dict[Any, Any], errors: dict[str, Any]
) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": _ID}
        for name in re.findall(r"{(\w+)", operation.path)
    ]
    if operation.takes is inputs.RunBody:
        parameters.append(_IDEMPOTENCY_KEY)
    success = {"description": "Done.", "content": content.get(operation.gives, _STREAM)}
    described = {
        "operationId": operation.handler.__name__,
        "description": inspect.getdoc(operation.handler),
        "parameters": parameters,
        "responses": {"200": success, **errors},
    }
    if operation.method == "POST":
        body = content[operation.takes]["application/json"] | {
            "example": _EXAMPLES[operation.takes]
        }
        return described | {
            "requestBody": {"required": True, "content": {"application/json": body}}
        }
    for name, schema in operation.takes.model_json_schema()["properties"].items():
        # In a query, the way to give no value is to leave the name out.
        parameters.append({"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]})
    return described


def _codes(status: int) -> str:
    return ", ".join(f"`{code}`" for code, kind in KINDS.items() if kind[0] == status)
