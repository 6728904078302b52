"""OpenAI's Responses API. Nothing is stored at the vendor, so each request holds the whole chat."""

from typing import Literal

from shirube.messages import Image, Message, Part, ToolCall
from shirube.providers import caching, fitting, history, openai_schemas
from shirube.providers.encoding import Json, dumps, join_object, loads, merged
from shirube.providers.protocol import ModelReply, ModelRequest
from shirube.providers.wire import Outgoing, WireModel, count, read_calls
from shirube.usage import Usage

_CALL_ID = r"[\w-]{1,64}"


def path(model: str, stream: bool) -> str:
    """What follows the base URL."""
    return "/responses"


def encode(request: ModelRequest, target: WireModel, stream: bool) -> Outgoing:
    """The request's body."""
    notes: list[str] = []
    traits, issuer = target.traits, target.issuer
    fields = _settings(request, target, notes)
    if stream:
        fields["stream"] = True
    instructions, messages = history.split_instructions(request)
    if request.output:
        instructions, shape = openai_schemas.ask_for(request, instructions, target, notes)
        if shape:
            fields["text"] = {"format": {"type": "json_schema", **shape}}
    tools = openai_schemas.declare(request.tools, request, target, "responses")

    layout = caching.Layout(history.with_legal_ids(messages, _CALL_ID))
    preamble = len(instructions) + sum(map(len, tools))
    marks = traits.breakpoints == "openai" and target.server.cache_breakpoints
    if marks := marks and request.settings.cache_ttl != 0:
        layout = caching.lay_out(layout.messages, preamble, notes, on_replies=False)
    items = [message._memo.get(issuer) or _message(message, target) for message in layout.messages]
    for index in layout.breakpoints:
        items[index] = _with_breakpoint("user", _content(layout.messages[index]))
    if instructions and marks and preamble >= caching.SHORTEST_PREFIX:
        # A breakpoint of their own lets other conversations share the tools and instructions.
        items.insert(0, _with_breakpoint("system", instructions))
    elif instructions and traits.caches_instructions and items:
        fields["instructions"] = instructions
    elif instructions:
        items.insert(0, dumps({"role": "system", "content": instructions}))
    body = join_object(merged(fields, request.settings.extra_body), input=items, tools=tools)
    return Outgoing(body, notes, request, target)


def _settings(request: ModelRequest, target: WireModel, notes: list[str]) -> Json:
    fields: Json = {"model": request.model, "store": False}
    if effort := fitting.fit_effort(request, target.traits, notes):
        fields["reasoning"] = {"effort": effort}
    fields |= fitting.fit_sampling(request, target.traits, effort, notes)
    if limit := fitting.fit_tokens(request, target.traits, notes, least=16):
        fields["max_output_tokens"] = limit
    if choice := fitting.fit_tool_choice(request, notes):
        named = {"type": "function", "name": choice}
        fields["tool_choice"] = choice if choice in ("none", "required") else named
    if request.tools and request.settings.parallel_tool_calls is not None:
        fields["parallel_tool_calls"] = request.settings.parallel_tool_calls
    fitting.leave_out(request, notes, "seed", "stop")
    return fields | fitting.openai_cache_options(request, target, notes, long=True)


def _with_breakpoint(role: str, content: str | list[Json]) -> bytes:
    parts = [_part(content or history.NOTHING)] if isinstance(content, str) else content
    marked = caching.marked(dumps(parts)[1:-1], caching.OPENAI_MARKER)
    return b'{"role":"%b","content":[%b]}' % (role.encode(), marked)


def _message(message: Message, target: WireModel) -> bytes:
    items: list[Json]
    if message.role == "assistant":
        items = _as_issued(message, target.state_in(message).get("items", [])) or _plain(message)
    elif message.role == "tool":
        call_id, output = message.tool_call_id, _content(message)
        items = [{"type": "function_call_output", "call_id": call_id, "output": output}]
    else:
        items = [{"role": "user", "content": _content(message)}]
    encoded = message._memo[target.issuer] = dumps(items)[1:-1]
    return encoded


def _plain(message: Message) -> list[Json]:
    calls = [_call(call) for call in message.tool_calls]
    text = history.text_of(message) or ("" if calls else history.NOTHING)
    return [{"type": "message", "role": "assistant", "content": text}, *calls] if text else calls


def _as_issued(message: Message, layout: list[Json]) -> list[Json] | None:
    """The reply's own items, or `None` if the message no longer has their shape.

    A reasoning item is refused unless the item that followed it follows it again, with its id.
    """
    text, calls = history.text_of(message), list(message.tool_calls)
    lengths = [item["length"] for item in layout if item["type"] == "message"]
    if len(lengths) == 1 and text:
        lengths = [len(text)]  # A guardrail may have changed it.
    if sum(lengths) != len(text) or len(calls) != sum(i["type"] == "function_call" for i in layout):
        return None
    items = []
    for item in layout:
        if item["type"] == "function_call":
            item = _call(calls.pop(0)) | item
        elif item["type"] == "message":
            length = lengths.pop(0)
            item, text = _said(item, text[:length]), text[length:]
        items.append(item)
    return items


def _said(item: Json, text: str) -> Json:
    said = {key: value for key, value in item.items() if key != "length"} | {"role": "assistant"}
    if "id" not in said:
        return said | {"content": text}
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return said | {"status": "completed", "content": content}


def _call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "call_id": call.id,
        "name": history.legal_name(call.name),
        "arguments": history.arguments_text(call.arguments),
    }


def _content(message: Message) -> str | list[Json]:
    parts = () if isinstance(message.content, str) else history.parts_of(message)
    if all(isinstance(part, str) for part in parts):
        return history.text_of(message)
    return [_part(part) for part in parts]


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": history.url_of(part), "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "file_data": history.url_of(part), "filename": part.name}


def decode(body: Json, sent: Outgoing) -> ModelReply:
    """The reply in a body."""
    output, status = body["output"], body.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise ValueError(f"its status is {status!r}")
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    finish: Literal["stop", "length", "refusal"] = "stop" if status == "completed" else "length"
    if refusal or (body.get("incomplete_details") or {}).get("reason") == "content_filter":
        finish = "refusal"
    layout = _layout(output)
    return ModelReply(
        refusal or _text(parts),
        read_calls(
            (item.get("call_id"), item["name"], item.get("arguments"))
            for item in output
            if item["type"] == "function_call"
        ),
        finish,
        _usage(body.get("usage") or {}),
        body.get("model"),
        {"issuer": sent.target.issuer, "items": layout} if layout else None,
        tuple(sent.notes),
        body.get("id"),
    )


def _text(parts: list[Json]) -> str:
    return "".join(part["text"] for part in parts if part["type"] == "output_text")


def _layout(output: list[Json]) -> list[Json]:
    """The items without their text and arguments, if they hold anything to send back."""
    sealed = any(item.get("encrypted_content") for item in output)
    if not sealed and not any(item.get("phase") for item in output):
        return []
    layout: list[Json] = []
    for item in output:
        kept = {"type": item["type"]} | ({"id": item["id"]} if sealed and item.get("id") else {})
        if item["type"] == "reasoning" and (content := item.get("encrypted_content")):
            layout.append(
                kept | {"summary": item.get("summary") or [], "encrypted_content": content}
            )
        elif item["type"] == "function_call":
            layout.append(kept)
        elif item["type"] == "message":
            phase = {"phase": item["phase"]} if item.get("phase") else {}
            layout.append(kept | phase | {"length": len(_text(item["content"]))})
    while layout and layout[-1]["type"] == "reasoning":
        layout.pop()
    return layout


def _usage(usage: Json) -> Usage:
    details = usage.get("input_tokens_details")
    return Usage(
        count(usage, "input_tokens"),
        count(usage, "output_tokens"),
        count(details, "cached_tokens"),
        count(details, "cache_write_tokens"),
        count(usage.get("output_tokens_details"), "reasoning_tokens"),
    )


class Events:
    """Passes text on, and keeps the whole response that ends the stream."""

    def __init__(self, sent: Outgoing) -> None:
        self.ended = False
        self._body: Json | None = None
        self._items: list[Json] = []

    def feed(self, data: bytes) -> str | None:
        """Take one event's data, and return any text that it adds to the answer."""
        event = {} if data == b"[DONE]" else loads(data)
        kind = event.get("type")
        if kind == "response.output_text.delta":
            return str(event["delta"])
        if kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._body, self.ended = {"status": kind.partition(".")[2]} | event["response"], True
        elif kind == "error" or event.get("error"):
            self._body, self.ended = {"error": event.get("error") or event}, True
        return None

    def body(self) -> Json | None:
        """The response or the error, or `None` if the stream stopped short of either."""
        if self._body is None:
            return None
        # Only an item's own last event is sure to have its encrypted reasoning.
        sealed = {item["id"]: item for item in self._items if item.get("encrypted_content")}
        output = self._body.get("output") or self._items
        return self._body | {"output": [sealed.get(item.get("id"), item) for item in output]}
