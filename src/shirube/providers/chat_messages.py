"""A conversation as the `messages` of Chat Completions.

Neighbouring user messages become one, since many chat templates refuse two in a row.
"""

import re
from collections.abc import Sequence

from shirube.messages import Document, Image, Message, Part
from shirube.providers import caching, history
from shirube.providers.encoding import Json, dumps, join_object, loads
from shirube.providers.wire import FOREIGN_SIGNATURE, Turns, WireModel

_LETTERS = {"system": "u", "user": "u", "assistant": "-", "tool": "-"}


def encode(
    layout: caching.Layout, marker: bytes, target: WireModel, bound: Turns | None
) -> list[bytes]:
    """The encoded messages.

    Args:
        marker: The cache breakpoint, or nothing if there are none.
        bound: For a model whose reasoning is bound to all that came before it, as Claude's is: the
            fingerprint of that, which each message is added to.
    """
    messages, breakpoints = layout
    issuer = target.issuer
    entries = [message._memo.get(issuer) or _encoded(message, target) for message in messages]
    if bound:
        for index, message in enumerate(messages):
            state = target.state_in(message)
            if state and state.get("prefix") != bound.fingerprint():
                entries[index] = dumps(_entry(message, target, {}))
            bound.add(b"message", entries[index])
    for index in breakpoints:
        entries[index] = _marked(entries[index], marker)
    for run in reversed(_runs_of_the_users(messages)):
        entries[run.start : run.stop] = [_user_turn(layout, run, marker, target)]
    return entries


def _runs_of_the_users(messages: Sequence[Message]) -> list[range]:
    """Where two or more messages in a row are sent as the user's."""
    letters = "".join([_LETTERS[message.role] for message in messages])
    return [range(*run.span()) for run in re.finditer("uu+", letters)] if "uu" in letters else []


def _encoded(message: Message, target: WireModel) -> bytes:
    entry = message._memo[target.issuer] = dumps(_entry(message, target, target.state_in(message)))
    return entry


def system_message(instructions: str, marker: bytes) -> bytes:
    """The first message. It ends in the breakpoint, if there is one."""
    entry = b'{"role":"system","content":%b}' % dumps(instructions)
    return _marked(entry, marker) if marker else entry


def _marked(entry: bytes, marker: bytes) -> bytes:
    """A message with a breakpoint, if it has content to carry one."""
    fields = loads(entry)
    content = fields.pop("content") or ""
    if isinstance(content, str):
        content = [{"type": "text", "text": content}] if content.strip() else []
    if not content:
        return entry
    return join_object(fields, content=[caching.marked(dumps(content)[1:-1], marker)])


def _user_turn(layout: caching.Layout, indexes: range, marker: bytes, target: WireModel) -> bytes:
    said = {
        at: [_part(part, target) for part in history.parts_of(layout.messages[at])]
        for at in indexes
    }
    parts = [part for each in said.values() for part in each]
    # Text is the form that every server takes. Those with breakpoints need the parts kept apart.
    if not parts or (not target.traits.breakpoints and all("text" in part for part in parts)):
        return dumps({"role": "user", "content": "\n\n".join(part["text"] for part in parts)})
    content = [
        caching.marked(dumps(each)[1:-1], marker) if at in layout.breakpoints else dumps(each)[1:-1]
        for at, each in said.items()
        if each
    ]
    return join_object({"role": "user"}, content=content)


def _entry(message: Message, target: WireModel, state: Json) -> Json:
    if message.role == "tool":
        text = history.text_of(message)
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": text}
    if message.tool_calls:
        return _calls(message, target, state)
    if message.role == "assistant":
        return {"role": "assistant", "content": history.text_of(message) or history.NOTHING}
    if isinstance(message.content, str):
        return {"role": "user", "content": history.text_of(message)}
    parts = [_part(part, target) for part in history.parts_of(message)]
    plain = all(part["type"] == "text" for part in parts)
    return {"role": "user", "content": "\n".join(p["text"] for p in parts) if plain else parts}


def _calls(message: Message, target: WireModel, state: Json) -> Json:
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
    if state:
        entry |= state["message"]
        for call, extra in zip(calls, state["calls"], strict=False):
            if extra:
                call["extra_content"] = extra
    return entry


def _sendable(part: Part, target: WireModel) -> bool:
    return not isinstance(part, Document) or (target.server.files and not part.url)


def unsendable(messages: Sequence[Message], target: WireModel) -> list[str]:
    """A note for each document that this server cannot be sent."""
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
