"""OpenAI's Chat Completions, as OpenAI and the servers compatible with it speak it."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple

from shirube.messages import Message, ToolCall
from shirube.providers import (
    caching,
    chat_messages,
    fitting,
    history,
    openai_schemas,
    reasoning_tags,
    tool_aliases,
)
from shirube.providers.chat_stream import Events as Events
from shirube.providers.chat_stream import has_reasoning, text_in
from shirube.providers.encoding import Json, dumps, join_object, merged
from shirube.providers.protocol import ModelReply, ModelRequest
from shirube.providers.wire import Outgoing, Turns, WireModel, count, read_calls
from shirube.usage import Usage

_OPENAIS_MOST_TOOLS = 128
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


class _Frame(NamedTuple):
    """All of a request but its conversation. As a rule it is the same from one call to the next.

    Attributes:
        system: The first message, if there are instructions.
        preamble: The size of the instructions and the tools.
        marker: The cache breakpoint, or nothing.
        demand: The last message, if a call must be asked for in words.
    """

    fields: Json
    instructions: str
    system: list[bytes]
    tools: list[bytes]
    preamble: int
    marker: bytes
    demand: Message | None
    notes: list[str]


_options_of = operator.attrgetter(
    *{each.name for each in dataclasses.fields(ModelRequest)}
    - {"instructions", "messages", "tools"}
)


def encode(request: ModelRequest, target: WireModel, stream: bool) -> Outgoing:
    """The request's body."""
    instructions, messages = history.split_instructions(request)
    wanted = (instructions, stream, *request.tools, _options_of(request))
    made_from, frame = target.last_frame
    if made_from != wanted:
        frame = _frame(request, instructions, target, stream)
        target.last_frame = wanted, frame
    fields, instructions, system, tools, preamble, marker, demand, notes = frame

    notes = notes.copy()
    messages = _sendable(messages, target, notes)
    if demand:
        messages = [*messages, demand]
    layout = _lay_out(messages, preamble, target, notes) if marker else caching.Layout(messages)
    bound = Turns(dumps(instructions), *tools) if target.traits.claude else None
    encoded = system + chat_messages.encode(layout, marker, target, bound)
    body = join_object(merged(fields, request.settings.extra_body), messages=encoded, tools=tools)
    return Outgoing(body, notes, request, target, bound.fingerprint if bound else str)


def _frame(request: ModelRequest, instructions: str, target: WireModel, stream: bool) -> _Frame:
    notes: list[str] = []
    fields = _settings(request, target, notes)
    if request.output:
        instructions, shape = openai_schemas.ask_for(request, instructions, target, notes)
        if shape:
            fields["response_format"] = {"type": "json_schema", "json_schema": shape}
        elif not (target.server.json_schema or request.tools or request.settings.strict is False):
            fields["response_format"] = {"type": "json_object"}
    if stream:
        fields["stream"] = True
        if target.server.stream_options:
            fields["stream_options"] = {"include_usage": True}
    tools, demand = _tools(request, target, notes), None
    if choice := fitting.fit_tool_choice(request, notes):
        if choice == "none" or (target.traits.forced_tools and target.server.forced_tools):
            named = {"type": "function", "function": {"name": choice}}
            fields["tool_choice"] = choice if choice in ("none", "required") else named
        else:
            demand = Message("user", fitting.demand_call(request, choice, notes))
    preamble, marker = len(instructions) + sum(map(len, tools)), _marker(request, target, notes)
    # A breakpoint of their own lets other conversations share the tools and instructions.
    shared = marker if preamble >= caching.SHORTEST_PREFIX else b""
    system = [chat_messages.system_message(instructions, shared)] if instructions else []
    return _Frame(fields, instructions, system, tools, preamble, marker, demand, notes)


def _settings(request: ModelRequest, target: WireModel, notes: list[str]) -> Json:
    traits, settings = target.traits, request.settings
    fields: Json = {"model": request.model}
    effort = fitting.fit_effort(request, traits, notes)
    reasons = effort != "none" if effort else traits.reasons
    if request.tools and reasons and not traits.chat_tools_reason:
        if "none" in traits.efforts:
            effort = "none"
            notes.append("reasoning switched off: with tools it needs api='responses'")
        else:
            notes.append(f"OpenAI lets {request.model} use tools only with api='responses'")
    if effort:
        fields["reasoning_effort"] = effort
    fields |= fitting.fit_sampling(request, traits, effort, notes)
    if request.max_tokens is not None:
        usual = "max_completion_tokens" if traits.openai else "max_tokens"
        fields[target.server.token_limit or usual] = request.max_tokens
    if settings.seed is not None:
        fields[target.server.seed] = settings.seed
    most_stops = 0 if not traits.stop else 4 if traits.openai else None
    if settings.stop and (stop := fitting.fit_stop(request, most_stops, notes)):
        fields["stop"] = stop
    if request.tools and settings.parallel_tool_calls is not None:
        fields["parallel_tool_calls"] = settings.parallel_tool_calls
    if settings.cache_ttl is not None and traits.breakpoints != "anthropic":
        fields |= fitting.openai_cache_options(request, target, notes, long=False)
    return fields


def _tools(request: ModelRequest, target: WireModel, notes: list[str]) -> list[bytes]:
    tools = request.tools
    if target.traits.claude:
        tools = [tool_aliases.with_legal_keys(tool) for tool in tools]
    most = _OPENAIS_MOST_TOOLS if target.traits.openai else target.server.most_tools
    if most and len(tools) > most:
        notes.append(f"the last {len(tools) - most + 1} tools sent as one: the limit is {most}")
        tools = tool_aliases.grouped(tools, most, first=request.settings.tool_choice)
    return openai_schemas.declare(tools, request, target, "chat")


def _sendable(
    messages: Sequence[Message], target: WireModel, notes: list[str]
) -> Sequence[Message]:
    messages = history.with_legal_ids(messages, target.server.call_id)
    if listed := [message for message in messages if not isinstance(message.content, str)]:
        notes += chat_messages.unsendable(listed, target)
        messages = history.lift_attachments(messages)
    return history.alternating(messages) if target.traits.alternates else messages


def _marker(request: ModelRequest, target: WireModel, notes: list[str]) -> bytes:
    """The cache breakpoint for this model, or nothing if it gets none."""
    if target.traits.breakpoints == "anthropic":
        control = caching.cache_control(request, notes)
        return caching.as_marker(control) if control else b""
    wanted = target.server.cache_breakpoints and request.settings.cache_ttl != 0
    return caching.OPENAI_MARKER if target.traits.breakpoints and wanted else b""


def _lay_out(
    messages: Sequence[Message], preamble: int, target: WireModel, notes: list[str]
) -> caching.Layout:
    if not target.traits.claude:
        return caching.lay_out(messages, preamble, notes, on_replies=False)
    # Claude has no breakpoint of its own at the end of a request.
    messages, breakpoints = caching.lay_out(messages, preamble, notes, on_replies=True)
    return caching.Layout(messages, (*breakpoints, len(messages) - 1) if messages else ())


def decode(body: Json, sent: Outgoing) -> ModelReply:
    """The reply in a body."""
    choice = body["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason")
    if reason in ("error", "insufficient_system_resource"):
        raise ValueError(f"it ended with {reason!r}")
    found, refusal, usage = message.get("tool_calls"), message.get("refusal"), body.get("usage")
    return ModelReply(
        text_in(refusal) if refusal else _answer(message, reason, sent),
        _calls(found, sent) if found else (),
        "refusal" if refusal else _FINISH.get(reason, "stop"),
        _usage(usage or {}),
        body.get("model"),
        _state(message, sent) if found else None,
        tuple(sent.notes),
        body.get("id"),
        cost_usd=_cost(usage or {}) if sent.target.server.reports_cost else None,
    )


def _calls(found: list[Json], sent: Outgoing) -> tuple[ToolCall, ...]:
    calls = read_calls(
        (call.get("id"), call["function"].get("name"), call["function"].get("arguments"))
        for call in found
    )
    if sent.target.traits.claude:
        calls = tool_aliases.with_original_keys(calls, sent.request.tools)
    return tool_aliases.ungrouped(calls)


def _state(message: Json, sent: Outgoing) -> Json | None:
    """The reasoning that must be sent back with a message's calls."""
    echoed = {name: message[name] for name in _ECHOED if message.get(name)}
    extras = [call.get("extra_content") for call in message["tool_calls"]]
    if not (echoed or any(extras)):
        return None
    state = {"issuer": sent.target.issuer, "message": echoed, "calls": extras}
    return state | {"prefix": sent.fingerprint()} if sent.target.traits.claude else state


def _cost(usage: Json) -> float | None:
    if usage.get("cost") is None:
        return None
    # With the customer's own key, `cost` is only the gateway's fee.
    details = usage.get("cost_details") if usage.get("is_byok") else None
    return float(usage["cost"]) + float((details or {}).get("upstream_inference_cost") or 0)


def _answer(message: Json, reason: str | None, sent: Outgoing) -> str:
    """The message's text without its reasoning. The target learns how it writes that."""
    text, instructions = text_in(message.get("content")), sent.request.instructions
    target = sent.target
    if has_reasoning(message):
        target.reasons_untagged = False
    elif (end := reasoning_tags.end_of_untagged(text, instructions)) is not None:
        text, target.reasons_untagged = text[end:].lstrip(), True
    elif reason == "length" and target.reasons_untagged:
        return ""  # The token limit came before the reasoning's end.
    elif text:
        target.reasons_untagged = False
    return reasoning_tags.without_tagged(text, instructions)


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details")
    sent, written = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    # Some servers, such as Gemini's, count reasoning only in the total.
    hidden = max(count(usage, "total_tokens") - sent - written, 0) if sent else 0
    return Usage(
        sent,
        written + hidden,
        count(details, "cached_tokens"),
        count(details, "cache_write_tokens"),
        count(usage.get("completion_tokens_details"), "reasoning_tokens") or hidden,
    )
