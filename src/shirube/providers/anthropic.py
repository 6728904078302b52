"""Anthropic's Messages API.

Claude binds each thinking block to everything before it. So a reply's state holds a fingerprint of
the request that led to it, and its thinking goes back only behind the very same bytes.
"""

import hashlib
from collections.abc import Sequence
from typing import Literal

from shirube.messages import Image, Message, Part, ToolCall
from shirube.providers import caching, fitting, history, schemas, tool_aliases
from shirube.providers.anthropic_stream import Events as Events
from shirube.providers.encoding import Json, dumps, join_object, merged
from shirube.providers.protocol import ModelReply, ModelRequest, Schema
from shirube.providers.wire import Outgoing, Turns, WireModel, count, read_calls
from shirube.usage import Usage

_CALL_ID = r"[\w-]{1,64}"
_THINKING = ("thinking", "redacted_thinking")
# What one request may have enforced.
_STRICT_TOOLS, _STRICT_OPTIONAL, _STRICT_UNIONS = 20, 24, 16
_FINISH: dict[str | None, Literal["stop", "length", "refusal", "pause"]] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
}


def path(model: str, stream: bool) -> str:
    """What follows the base URL."""
    return "/v1/messages"


def encode(request: ModelRequest, target: WireModel, stream: bool) -> Outgoing:
    """The request's body."""
    notes: list[str] = []
    fields, demand = _settings(request, target, notes)
    if stream:
        fields["stream"] = True
    instructions, messages = history.split_instructions(request)
    strict = target.traits.schemas if request.settings.strict is None else request.settings.strict
    fitted = None
    if output := request.output:
        fitted = schemas.for_anthropic(output, answer=True) if strict else None
        if fitted and fitted.optional <= _STRICT_OPTIONAL and fitted.unions <= _STRICT_UNIONS:
            shape = {"type": "json_schema", "schema": fitted.schema}
            fields.setdefault("output_config", {})["format"] = shape
        else:
            fitted, instructions = None, schemas.with_schema(instructions, output)
            notes.append(schemas.IN_INSTRUCTIONS)
    tools = _tools(request.tools, _STRICT_TOOLS if strict else 0, fitted)

    layout, marker = caching.Layout(history.with_legal_ids(messages, _CALL_ID)), b""
    system: Json = {"type": "text", "text": instructions}
    if control := caching.cache_control(request, notes):
        # The system's own breakpoint lets other conversations share the tools and instructions.
        fields["cache_control"] = system["cache_control"] = control
        preamble, marker = len(instructions) + sum(map(len, tools)), caching.as_marker(control)
        layout = caching.lay_out(layout.messages, preamble, notes, on_replies=True)
    if instructions.strip():
        fields["system"] = [system]

    turns = Turns(dumps(instructions), *tools)
    _add_messages(turns, layout, marker, target)
    if demand and turns.role == b"user":
        turns.add(b"user", dumps(_part(demand)))
    encoded = [
        b'{"role":"%b","content":[%b]}' % (role, b",".join(blocks)) for role, blocks in turns.all
    ]
    body = join_object(merged(fields, request.settings.extra_body), messages=encoded, tools=tools)
    return Outgoing(body, notes, request, target, turns.fingerprint)


def _settings(request: ModelRequest, target: WireModel, notes: list[str]) -> tuple[Json, str]:
    """The request's fields, and any words that must stand in for `tool_choice`."""
    traits, demand = target.traits, ""
    limit = fitting.fit_tokens(request, traits, notes) or (16_384 if traits.most_tokens else 4096)
    fields: Json = {"model": request.model, "max_tokens": limit}
    if effort := fitting.fit_effort(request, traits, notes):
        fields["output_config"] = {"effort": effort}
    fitting.fit_sampling(request, traits, effort, notes)  # For its notes: this version has none.
    fitting.leave_out(request, notes, "seed")
    if stop := fitting.fit_stop(request, None, notes):
        fields["stop_sequences"] = stop
    choice = fitting.fit_tool_choice(request, notes)
    if choice and choice != "none" and not traits.forced_tools:
        demand = fitting.demand_call(request, choice, notes)
        choice = None
    if choice:
        kind = {"none": "none", "required": "any"}.get(choice)
        fields["tool_choice"] = {"type": kind} if kind else {"type": "tool", "name": choice}
    if request.settings.parallel_tool_calls is False and request.tools and choice != "none":
        fields.setdefault("tool_choice", {"type": "auto"})["disable_parallel_tool_use"] = True
    return fields, demand


def _tools(tools: Sequence[Schema], room: int, output: schemas.Strict | None) -> list[bytes]:
    """The declarations. Up to `room` are strict, in order, while the request's limits allow."""
    optional, unions = (output.optional, output.unions) if output else (0, 0)
    encoded = []
    for tool in map(tool_aliases.with_legal_keys, tools):
        fitted = schemas.for_anthropic(tool) if room else None
        if fitted and (
            optional + fitted.optional > _STRICT_OPTIONAL or unions + fitted.unions > _STRICT_UNIONS
        ):
            fitted = None
        if fitted:
            room, optional, unions = room - 1, optional + fitted.optional, unions + fitted.unions
        key = "anthropic strict" if fitted else "anthropic"
        if key not in tool._memo:
            schema = fitted.schema if fitted else schemas.standard(tool)
            declared = {"name": tool.name, "description": tool.description, "input_schema": schema}
            tool._memo[key] = dumps(declared | {"strict": True} if fitted else declared)
        encoded.append(tool._memo[key])
    return encoded


def _add_messages(turns: Turns, layout: caching.Layout, marker: bytes, target: WireModel) -> None:
    paused = False
    for index, message in enumerate(layout.messages):
        if index - 1 in layout.breakpoints:
            turns.mark(marker)
        blocks = message._memo.get("anthropic")
        if blocks is None:
            blocks = message._memo["anthropic"] = dumps(_blocks(message))[1:-1]
        if message.role != "assistant":
            turns.add(b"user", blocks)
            continue
        state = target.state_in(message)
        if not blocks and not state.get("paused"):
            continue
        _let_user_speak(turns, paused)
        if blocks and state.get("blocks") and state["prefix"] == turns.fingerprint():
            if target.issuer not in message._memo:
                message._memo[target.issuer] = dumps(_as_issued(message, state))[1:-1]
            blocks = message._memo[target.issuer]
        if blocks:
            turns.add(b"assistant", blocks)
        paused = state.get("paused", False)
    _let_user_speak(turns, paused)


def _let_user_speak(turns: Turns, paused: bool) -> None:
    """Claude speaks only after a user, unless it is going on with a turn that it paused."""
    if turns.role != b"user" and not (paused and turns.all):
        turns.add(b"user", dumps(_part(history.GO_ON if turns.all else history.OPENING)))


def _blocks(message: Message) -> list[Json]:
    parts = history.parts_of(message)
    if message.role == "assistant":
        texts = [_part(part) for part in parts if isinstance(part, str)]
        return texts + [_call(call) for call in message.tool_calls]
    if message.role != "tool":
        return [_part(part) for part in parts or [history.NOTHING]]
    result: Json = {"type": "tool_result", "tool_use_id": message.tool_call_id}
    parts = parts or [history.NOTHING]
    if all(isinstance(part, str) for part in parts) or history.failed(message):
        result["content"] = "\n".join(p for p in parts if isinstance(p, str)) or history.NOTHING
    else:
        result["content"] = [_part(part) for part in parts]
    return [result | {"is_error": True} if history.failed(message) else result]


def _as_issued(message: Message, state: Json) -> list[Json]:
    """The reply's blocks, with its thinking where it was."""
    if "digest" not in state:
        return [*state["blocks"], *_blocks(message)]
    # Text or calls came before some thinking, which is bound to them too.
    text, calls = history.text_of(message), list(message.tool_calls)
    if state["digest"] != _digest(text, calls):
        return _blocks(message)
    blocks, whole = [], True
    for block in state["blocks"]:
        if block["type"] == "text":
            said, text = text[: block["length"]], text[block["length"] :]
            blocks += [_part(said)] if said.strip() else []
            # Blank text is refused, and so is thinking that no longer follows what it followed.
            whole = whole and bool(said.strip())
        elif block["type"] == "tool_use":
            blocks.append(_call(calls.pop(0)))
        elif whole:
            blocks.append(block)
    return blocks


def _digest(text: str, calls: Sequence[ToolCall]) -> str:
    return hashlib.sha256(dumps([text, *map(_call, calls)])).hexdigest()[:16]


def _call(call: ToolCall) -> Json:
    name, arguments = history.legal_name(call.name), history.arguments_object(call.arguments)
    return {"type": "tool_use", "id": call.id, "name": name, "input": arguments}


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": history.base64_of(part)}
    kind = "image" if isinstance(part, Image) else "document"
    return {"type": kind, "source": {"type": "url", "url": part.url} if part.url else source}


def decode(body: Json, sent: Outgoing) -> ModelReply:
    """The reply in a body."""
    blocks, reason, usage = body["content"], body.get("stop_reason"), body.get("usage") or {}
    if reason == "schema_enforcement_failed":
        raise ValueError("the vendor failed to enforce its schema")
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = read_calls(
        (block.get("id"), block["name"], block.get("input"))
        for block in blocks
        if block["type"] == "tool_use"
    )
    state = _state(blocks, text, calls, sent) | ({"paused": True} if reason == "pause_turn" else {})
    if reason == "refusal":
        text, state = (body.get("stop_details") or {}).get("explanation") or text, {}
    return ModelReply(
        text,
        tool_aliases.with_original_keys(calls, sent.request.tools),
        _FINISH.get(reason, "stop"),
        _usage(usage),
        body.get("model"),
        {"issuer": sent.target.issuer, **state} if state else None,
        tuple(sent.notes),
        body.get("id"),
        cache_write_1h_tokens=count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"),
    )


def _state(blocks: list[Json], text: str, calls: Sequence[ToolCall], sent: Outgoing) -> Json:
    layout: list[Json] = []
    for block in blocks:
        if block["type"] == "text":
            layout.append({"type": "text", "length": len(block["text"])})
        elif block["type"] == "tool_use":
            layout.append({"type": "tool_use"})
        elif block["type"] == "redacted_thinking":
            layout.append({key: block[key] for key in ("type", "data")})
        elif block["type"] == "thinking" and block.get("signature"):
            layout.append({key: block.get(key, "") for key in ("type", "thinking", "signature")})
    thinking = [block for block in layout if block["type"] in _THINKING]
    if not thinking:
        return {}
    if layout[: len(thinking)] == thinking:
        return {"prefix": sent.fingerprint(), "blocks": thinking}
    while layout[-1]["type"] in _THINKING:  # A message may not end in thinking.
        layout.pop()
    return {"prefix": sent.fingerprint(), "blocks": layout, "digest": _digest(text, calls)}


def _usage(usage: Json) -> Usage:
    read = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    return Usage(
        count(usage, "input_tokens") + read + written,
        count(usage, "output_tokens"),
        read,
        written,
        count(usage.get("output_tokens_details"), "thinking_tokens"),
    )
