"""OpenAI's Chat Completions, as OpenAI and the servers compatible with it speak it."""

from collections.abc import Sequence
from typing import Literal

from shirube.messages import Document, Image, Message, Part
from shirube.providers import history, schemas
from shirube.providers.chat_stream import Events as Events
from shirube.providers.chat_stream import text_in
from shirube.providers.encoding import Json, dumps, join_object
from shirube.providers.models import fit_effort, fit_temperature
from shirube.providers.protocol import ModelReply, ModelRequest, Schema
from shirube.providers.wire import FOREIGN_SIGNATURE, Outgoing, WireModel, count, read_calls
from shirube.usage import Usage

# Reasoning that DeepSeek, OpenRouter and Gemini want back with the calls that it led to.
_ECHOED = ("reasoning_content", "reasoning_details", "extra_content")
_FINISH: dict[str | None, Literal["length", "refusal"]] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}


def path(model: str, stream: bool) -> str:
    """What follows the base URL."""
    return "/chat/completions"


def encode(request: ModelRequest, target: WireModel, stream: bool) -> Outgoing:
    """The request's body."""
    notes: list[str] = []
    fields = _settings(request, target, notes)
    instructions, messages = history.split_instructions(request)
    if request.output:
        instructions, shape = ask_for(request.output, request, instructions, target, notes)
        if shape:
            fields["response_format"] = {"type": "json_schema", "json_schema": shape}
        elif not target.server.json_schema and not (request.tools and request.allow_tools):
            fields["response_format"] = {"type": "json_object"}
    if stream:
        fields["stream"] = True
        if target.server.stream_options:
            fields["stream_options"] = {"include_usage": True}

    messages = history.with_legal_ids(messages, target.server.call_id)
    if listed := [message for message in messages if not isinstance(message.content, str)]:
        notes += _unsendable(listed, target)
        messages = history.lift_attachments(messages)
    issuer, strict = target.issuer, target.traits.openai and target.traits.schemas
    encoded = [message._memo.get(issuer) or _message(message, target) for message in messages]
    if instructions:
        encoded.insert(0, b'{"role":"system","content":%b}' % dumps(instructions))
    key = "chat strict" if strict else "chat"
    tools = [tool._memo.get(key) or _tool(tool, key, strict) for tool in request.tools]
    return Outgoing(join_object(fields, messages=encoded, tools=tools), notes, issuer)


def _settings(request: ModelRequest, target: WireModel, notes: list[str]) -> Json:
    traits = target.traits
    fields: Json = {"model": request.model}
    effort = fit_effort(request, traits, notes)
    reasons = effort != "none" if effort else traits.reasons
    if request.tools and reasons and not traits.chat_tools_reason:
        if "none" in traits.efforts:
            effort = "none"
            notes.append("reasoning switched off: with tools it needs api='responses'")
        else:
            notes.append(f"OpenAI lets {request.model} use tools only with api='responses'")
    if effort:
        fields["reasoning_effort"] = effort
    if (temperature := fit_temperature(request, traits, effort, notes)) is not None:
        fields["temperature"] = temperature
    if request.max_tokens is not None:
        usual = "max_completion_tokens" if traits.openai else "max_tokens"
        fields[target.server.token_limit or usual] = request.max_tokens
    if request.tools and not request.allow_tools:
        fields["tool_choice"] = "none"
    return fields


def ask_for(
    output: Schema, request: ModelRequest, instructions: str, target: WireModel, notes: list[str]
) -> tuple[str, Json | None]:
    """The instructions, and the schema to enforce if there is one, for either of OpenAI's APIs."""
    traits = target.traits
    # Other servers enforce a schema by grammar, which leaves the model no way to call a tool.
    blocks_tools = not traits.openai and request.tools and request.allow_tools
    enforced = traits.schemas and target.server.json_schema and not blocks_tools
    schema = schemas.for_openai(output, answer=True) if enforced else None
    if schema is None:
        notes.append(schemas.IN_INSTRUCTIONS)
    if schema is None or not traits.openai:  # Nor do they show the schema to the model.
        instructions = schemas.with_schema(instructions, output)
    return instructions, schema and {"name": output.name, "schema": schema, "strict": True}


def _tool(tool: Schema, key: str, strict: bool) -> bytes:
    function: Json = {"name": tool.name, "description": tool.description}
    if strict and (schema := schemas.for_openai(tool)):
        function |= {"parameters": schema, "strict": True}
    else:
        function["parameters"] = schemas.standard(tool)
    encoded = tool._memo[key] = dumps({"type": "function", "function": function})
    return encoded


def _message(message: Message, target: WireModel) -> bytes:
    entry: Json
    if message.role == "tool":
        text = history.text_of(message)
        entry = {"role": "tool", "tool_call_id": message.tool_call_id, "content": text}
    elif message.tool_calls:
        entry = _calls(message, target)
    elif message.role == "assistant":
        entry = {"role": "assistant", "content": history.text_of(message) or history.NOTHING}
    elif isinstance(message.content, str):
        entry = {"role": "user", "content": history.text_of(message)}
    else:
        parts = [_part(part, target) for part in history.parts_of(message)]
        plain = all(part["type"] == "text" for part in parts)
        entry = {"role": "user", "content": "\n".join(p["text"] for p in parts) if plain else parts}
    encoded = message._memo[target.issuer] = dumps(entry)
    return encoded


def _calls(message: Message, target: WireModel) -> Json:
    calls: list[Json] = [
        {
            "id": call.id,
            "type": "function",
            "function": {
                "name": history.legal_name(call.name),
                "arguments": history.arguments_text(call.arguments),
            },
        }
        for call in message.tool_calls
    ]
    entry = {"role": "assistant", "content": history.text_of(message) or None, "tool_calls": calls}
    if target.server.reasoning_content:
        entry["reasoning_content"] = ""
    if target.server.signed_calls:
        calls[0]["extra_content"] = {"google": {"thought_signature": FOREIGN_SIGNATURE}}
    if message.extra and (state := target.state_in(message)):
        entry |= state["message"]
        for call, extra in zip(calls, state["calls"], strict=False):
            if extra:
                call["extra_content"] = extra
    return entry


def _sendable(part: Part, target: WireModel) -> bool:
    return not isinstance(part, Document) or (target.server.files and not part.url)


def _unsendable(messages: Sequence[Message], target: WireModel) -> list[str]:
    return [
        f"a document was left out: this server takes no {'document URL' if part.url else 'PDF'}"
        for message in messages
        for part in history.parts_of(message)
        if isinstance(part, Document) and not _sendable(part, target)
    ]


def _part(part: Part, target: WireModel) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": history.url_of(part)}}
    if not _sendable(part, target):
        return {"type": "text", "text": f"(The document {part.url or part.name} cannot be shown.)"}
    return {"type": "file", "file": {"file_data": history.url_of(part), "filename": part.name}}


def decode(body: Json, sent: Outgoing) -> ModelReply:
    """The reply in a body."""
    choice = body["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason")
    if reason in ("error", "insufficient_system_resource"):
        raise ValueError(f"it ended with {reason!r}")
    found, refusal = message.get("tool_calls") or (), message.get("refusal")
    state = None
    if found:
        echoed = {name: message[name] for name in _ECHOED if message.get(name)}
        extras = [call.get("extra_content") for call in found]
        if echoed or any(extras):
            state = {"issuer": sent.issuer, "message": echoed, "calls": extras}
    return ModelReply(
        text_in(refusal or message.get("content")),
        read_calls(
            [
                (c.get("id"), c["function"].get("name"), c["function"].get("arguments"))
                for c in found
            ]
        ),
        "refusal" if refusal else _FINISH.get(reason, "stop"),
        _usage(body.get("usage") or {}),
        body.get("model"),
        state,
        tuple(sent.notes),
        body.get("id"),
    )


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details")
    return Usage(
        count(usage, "prompt_tokens"),
        count(usage, "completion_tokens"),
        count(details, "cached_tokens"),
        count(details, "cache_write_tokens"),
        count(usage.get("completion_tokens_details"), "reasoning_tokens"),
    )
