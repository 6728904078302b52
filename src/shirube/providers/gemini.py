"""Google's generateContent API."""

from collections.abc import Sequence
from typing import Literal
from urllib.parse import quote

from shirube.errors import ModelError
from shirube.messages import Message, Part
from shirube.providers import fitting, history, schemas
from shirube.providers.encoding import Json, dumps, join_object, loads, merged
from shirube.providers.protocol import ModelReply, ModelRequest, Schema
from shirube.providers.wire import FOREIGN_SIGNATURE, Outgoing, Turns, WireModel, count, read_calls
from shirube.usage import Usage

_CALL_ID = r"[\w-]{1,64}"
_FINISH: dict[str, Literal["stop", "length", "refusal"]] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys(("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"), "refusal"),
    **dict.fromkeys(("LANGUAGE", "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT"), "refusal"),
    **dict.fromkeys(("IMAGE_RECITATION", "ESCALATION", "MODEL_ARMOR"), "refusal"),
    "PUP_LIMITED_DISABLED": "refusal",
}


def path(model: str, stream: bool) -> str:
    """What follows the base URL."""
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    return f"/v1beta/models/{quote(model.removeprefix('models/'), safe='')}:{method}"


def encode(request: ModelRequest, target: WireModel, stream: bool) -> Outgoing:
    """The request's body."""
    notes: list[str] = []
    config = _settings(request, target, notes)
    instructions, messages = history.split_instructions(request)
    strict = target.traits.schemas if request.settings.strict is None else request.settings.strict
    choice = fitting.fit_tool_choice(request, notes)
    # A forced call is refused beside a JSON response, and leaves no room for an answer anyway.
    if request.output and strict and choice in (None, "none"):
        config["responseMimeType"] = "application/json"
        config["responseJsonSchema"] = schemas.for_gemini(request.output)
    elif request.output:
        instructions = schemas.with_schema(instructions, request.output)
        notes.append(schemas.IN_INSTRUCTIONS)

    fields: Json = {"generationConfig": config} if config else {}
    if instructions:
        fields["systemInstruction"] = {"parts": [{"text": instructions}]}
    if choice:
        named = {} if choice in ("none", "required") else {"allowedFunctionNames": [choice]}
        mode = {"mode": "NONE" if choice == "none" else "ANY"}
        fields["toolConfig"] = {"functionCallingConfig": mode | named}
    fields = merged(fields, request.settings.extra_body)
    declared = [tool._memo.get("gemini tool") or _tool(tool) for tool in request.tools]
    tools = [join_object({}, functionDeclarations=declared)] if declared else []
    messages = history.lift_attachments(history.with_legal_ids(messages, _CALL_ID))
    contents = [
        b'{"role":"%b","parts":[%b]}' % (role if role == b"model" else b"user", b",".join(parts))
        for role, parts in _turns(messages, target).all
    ]
    return Outgoing(join_object(fields, contents=contents, tools=tools), notes, request, target)


def _settings(request: ModelRequest, target: WireModel, notes: list[str]) -> Json:
    config: Json = {}
    if effort := fitting.fit_effort(request, target.traits, notes):
        config["thinkingConfig"] = {"thinkingLevel": effort.upper()}
    for name, value in fitting.fit_sampling(request, target.traits, effort, notes).items():
        config["topP" if name == "top_p" else name] = value
    if request.settings.seed is not None:
        config["seed"] = request.settings.seed
    if stop := fitting.fit_stop(request, 5, notes):
        config["stopSequences"] = stop
    fitting.leave_out(request, notes, "parallel_tool_calls", "cache_ttl")
    if request.max_tokens is not None:
        config["maxOutputTokens"] = request.max_tokens
    return config


def _tool(tool: Schema) -> bytes:
    schema = schemas.for_gemini(tool)
    declared = {"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}
    encoded = tool._memo["gemini tool"] = dumps(declared)
    return encoded


def _turns(messages: Sequence[Message], target: WireModel) -> Turns:
    """Results have a turn to themselves, and a user speaks first and last."""
    turns = Turns()
    names: list[str] = []
    for message in messages:
        name = names.pop(0) if message.role == "tool" and names else ""
        parts = message._memo.get(target.issuer)
        if parts is None:
            parts = message._memo[target.issuer] = dumps(_parts(message, name, target))[1:-1]
        if message.role != "assistant":
            turns.add(b"results" if message.role == "tool" else b"user", parts)
        elif parts:
            _let_user_speak(turns)
            turns.add(b"model", parts)
            names = [call.name for call in message.tool_calls]
    _let_user_speak(turns)
    return turns


def _let_user_speak(turns: Turns) -> None:
    if turns.role in (b"", b"model"):
        turns.add(b"user", dumps({"text": history.GO_ON if turns.all else history.OPENING}))


def _parts(message: Message, tool: str, target: WireModel) -> list[Json]:
    if message.role == "tool":
        response = {"error" if history.failed(message) else "output": history.text_of(message)}
        result = {"id": message.tool_call_id, "name": history.legal_name(tool)}
        return [{"functionResponse": result | {"response": response}}]
    if message.role != "assistant":
        return [_part(part) for part in history.parts_of(message) or [history.NOTHING]]

    state, text = target.state_in(message), history.text_of(message)
    parts = [_signed({"text": text}, state.get("text"))] if text.strip() else []
    signatures = dict(enumerate(state.get("calls", ())))
    for index, call in enumerate(message.tool_calls):
        name, arguments = history.legal_name(call.name), history.arguments_object(call.arguments)
        signature = signatures.get(index) or (None if index else FOREIGN_SIGNATURE)
        part = {"functionCall": {"id": call.id, "name": name, "args": arguments}}
        parts.append(_signed(part, signature))
    return parts


def _signed(part: Json, signature: str | None) -> Json:
    return part | {"thoughtSignature": signature} if signature else part


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"text": part}
    if part.url:
        return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}
    return {"inlineData": {"mimeType": part.media_type, "data": history.base64_of(part)}}


def decode(body: Json, sent: Outgoing) -> ModelReply:
    """The reply in a body."""
    if blocked := _blocked(body):
        candidate, reason, finish = {}, blocked, _FINISH["SAFETY"]
    else:
        candidate = body["candidates"][0]
        reason = candidate.get("finishReason") or "STOP"
        if reason == "MISSING_THOUGHT_SIGNATURE":
            raise ModelError("Gemini found a call without its signature.", kind="bad_request")
        if reason not in _FINISH:
            raise ValueError(f"it ended with {reason}")
        finish = _FINISH[reason]
    parts = _parts_in(candidate)
    calling = [part for part in parts if part.get("functionCall")]
    calls = [part["functionCall"] for part in calling]
    on_calls = [part.get("thoughtSignature") for part in calling]
    on_text = [p["thoughtSignature"] for p in parts if "text" in p and p.get("thoughtSignature")]
    state = {
        "issuer": sent.target.issuer,
        "calls": on_calls,
        "text": on_text[-1] if on_text else None,
    }
    return ModelReply(
        f"Blocked by Gemini: {reason}." if finish == "refusal" else _text(parts),
        read_calls((call.get("id"), call["name"], call.get("args")) for call in calls),
        finish,
        _usage(body.get("usageMetadata") or {}),
        body.get("modelVersion"),
        state if on_text or any(on_calls) else None,
        tuple(sent.notes),
        body.get("responseId"),
    )


def _blocked(body: Json) -> str | None:
    reason: str | None = (body.get("promptFeedback") or {}).get("blockReason")
    return reason


def _parts_in(candidate: Json) -> list[Json]:
    return (candidate.get("content") or {}).get("parts") or []


def _text(parts: list[Json]) -> str:
    return "".join([part.get("text") or "" for part in parts if not part.get("thought")])


def _usage(usage: Json) -> Usage:
    thoughts = count(usage, "thoughtsTokenCount")
    return Usage(
        count(usage, "promptTokenCount"),
        count(usage, "candidatesTokenCount") + thoughts,
        cache_read_tokens=count(usage, "cachedContentTokenCount"),
        reasoning_tokens=thoughts,
    )


class Events:
    """Folds partial responses into one. No event marks the end, so only an error sets `ended`."""

    def __init__(self, sent: Outgoing) -> None:
        self.ended = False
        self._body: Json = {}
        self._parts: list[Json] = []
        self._reason: str | None = None

    def feed(self, data: bytes) -> str | None:
        """Take one event's data, and return any text that it adds to the answer."""
        chunk = {} if data == b"[DONE]" else loads(data)
        self._body |= chunk
        if not (candidates := chunk.get("candidates")):
            self.ended = bool(chunk.get("error"))
            return None
        parts = _parts_in(candidates[0])
        self._parts += parts
        self._reason = candidates[0].get("finishReason") or self._reason
        return _text(parts)

    def body(self) -> Json | None:
        """The response or the error, or `None` if the stream stopped short of either."""
        if not (self._reason or self._body.get("error") or _blocked(self._body)):
            return None
        candidate = {"content": {"parts": self._parts}, "finishReason": self._reason}
        return self._body | {"candidates": [candidate]}
