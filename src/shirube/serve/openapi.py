"""The OpenAPI document, which is made from the table of routes."""

import inspect
import re
from importlib.metadata import version
from typing import Any

from ag_ui.core import RunAgentInput
from pydantic import BaseModel, TypeAdapter

from shirube.serve import inputs, replies
from shirube.serve.chat_completions import CONVERSATION_HEADER, CompletionBody
from shirube.serve.conversation_operations import Operation
from shirube.serve.operations import OPERATIONS
from shirube.serve.problems import KINDS
from shirube.serve.vercel import ChatBody, ResumeQuery

_ID = {"type": "string", "minLength": 1, "maxLength": 256}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Makes the request safe to retry: a known key resumes or replays its run.",
    "schema": _ID,
}
_CONVERSATION_ID = {
    "name": CONVERSATION_HEADER,
    "in": "header",
    "description": "The conversation to continue. Without it, the message begins a new one.",
    "schema": _ID,
}
_EVENT_DATA = {"type": "object", "required": ["type"], "properties": {"type": {"type": "string"}}}
_EVENT = {
    "description": "One event of the stream.",
    "type": "object",
    "properties": {
        "id": {"type": "string"},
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
    inputs.MessageBody: {"prompt": "Where is order 9?", "id": "message_1"},
    inputs.DecisionBody: {"approved": True},
    ChatBody: {
        "id": "chat_9",
        "messages": [{"id": "2", "role": "user", "parts": [{"type": "text", "text": "Thanks"}]}],
    },
    CompletionBody: {"messages": [{"role": "user", "content": "Where is order 9?"}]},
    RunAgentInput: {
        "threadId": "chat_9",
        "runId": "1",
        "messages": [{"id": "1", "role": "user", "content": "And order 10?"}],
    },
}
_STREAM = {"text/event-stream": {"schema": _EVENT}}
# The last event's data is `[DONE]`, which is not JSON.
_STREAM_WITH_DONE = {
    "text/event-stream": {"schema": {"type": "object", "properties": {"data": {"type": "string"}}}}
}
_FILE = {"*/*": {"schema": {"type": "string", "format": "binary"}}}


def document(title: str, *, with_visitors: bool) -> dict[str, Any]:
    shapes: list[Any] = [replies.ErrorReply, replies.Health, replies.Visitor]
    shapes += [each.gives for each in OPERATIONS if each.gives not in (None, bytes)]
    shapes += [each.takes for each in OPERATIONS if each.method == "POST"]
    schemas, shared = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in shapes],
        ref_template="#/components/schemas/{model}",
    )
    content: dict[Any, Any] = {
        shape: {"application/json": {"schema": it}} for (shape, _), it in schemas.items()
    }
    content[None], content[bytes] = _STREAM, _FILE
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
    paths: dict[str, dict[str, Any]] = {}
    for each in OPERATIONS:
        methods = paths.setdefault(each.path.replace(":path", ""), {})
        methods[each.method.lower()] = _describe(each, content, errors)
    if with_visitors:
        issued = {"description": "Done.", "content": content[replies.Visitor]}
        paths["/visitors"] = {
            "post": {
                "operationId": "new_visitor",
                "description": "Get a bearer token for a new visitor. It needs no credentials.",
                "requestBody": {"content": content[inputs.EmptyBody]},
                "responses": {"200": issued, **errors},
            }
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
    success = {"description": "Done.", "content": content[operation.gives]}
    responses = {str(operation.status): success}
    if operation.takes is CompletionBody:
        parameters += [_IDEMPOTENCY_KEY, _CONVERSATION_ID]
        success["content"] = content[operation.gives] | _STREAM_WITH_DONE
    elif operation.takes in (ChatBody, ResumeQuery):
        success["content"] = _STREAM_WITH_DONE
    if operation.takes is ResumeQuery:
        responses["204"] = {"description": "No answer is under way."}
    described: dict[str, Any] = {
        "operationId": operation.handler.__name__,
        "description": inspect.getdoc(operation.handler),
        "parameters": parameters,
        "responses": responses | errors,
    }
    query = operation.query if operation.method == "POST" else operation.takes
    parameters += _query_parameters(query)
    if operation.method == "POST":
        body = dict(content[operation.takes]["application/json"])
        if operation.takes in _EXAMPLES:
            body["example"] = _EXAMPLES[operation.takes]
        described["requestBody"] = {"required": True, "content": {"application/json": body}}
    return described


def _query_parameters(query: type[BaseModel]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "in": "query",
            "required": query.model_fields[name].is_required(),
            "description": schema.get("description", ""),
            # In a query, the way to give no value is to leave the name out.
            "schema": schema.get("anyOf", [schema])[0],
        }
        for name, schema in query.model_json_schema()["properties"].items()
    ]


def _codes(status: int) -> str:
    return ", ".join(f"`{code}`" for code, kind in KINDS.items() if kind[0] == status)
