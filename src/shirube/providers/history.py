"""Makes any conversation fit to send, whichever models wrote it.

Every change depends only on what comes before it, so a growing conversation keeps its prefix, and
with that the vendor's cache and Claude's thinking.
"""

import base64
import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic_core import from_json

from shirube._documents import is_readable
from shirube.messages import Document, Image, Message, Part, is_text_file
from shirube.providers.encoding import Json, dumps
from shirube.providers.protocol import ModelRequest

# For the formats in which a user must speak first and last, and must say something.
OPENING = "(The conversation began earlier.)"
GO_ON = "Continue."
NOTHING = "(empty)"
NO_ANSWER = "(No answer was given.)"

_FAILED = frozenset({"error", "invalid", "blocked", "denied", "unknown"})


def split_instructions(request: ModelRequest) -> tuple[str, Sequence[Message]]:
    """The instructions with any leading system messages, and the messages that remain."""
    messages = request.messages
    if not messages or messages[0].role != "system":
        return request.instructions, messages
    start = next((i for i, m in enumerate(messages) if m.role != "system"), len(messages))
    texts = [request.instructions, *(message.text for message in messages[:start])]
    return "\n\n".join(filter(None, texts)), messages[start:]


def with_legal_ids(messages: Sequence[Message], pattern: str) -> Sequence[Message]:
    """The messages, with a new id for each call whose id is illegal or already taken."""
    ids = [call.id for message in messages if message.tool_calls for call in message.tool_calls]
    if not ids:
        return messages
    legal = _matcher(pattern)
    if len(set(ids)) == len(ids) and all(map(legal, ids)):
        return messages

    taken: set[str] = set()
    unanswered: list[str] = []
    mended = []
    for message in messages:
        if message.tool_calls:
            unanswered = []
            for call in message.tool_calls:
                call_id = call.id
                while not legal(call_id) or call_id in taken:
                    # Nine letters and digits are legal everywhere.
                    call_id = hashlib.sha256(dumps([call_id, len(taken)])).hexdigest()[:9]
                taken.add(call_id)
                unanswered.append(call_id)
            message = _with_ids(message, *unanswered)
        elif message.role == "tool" and unanswered:
            message = _with_ids(message, unanswered.pop(0))
        mended.append(message)
    return mended


@functools.cache
def _matcher(pattern: str) -> Callable[[str], object]:
    """It remembers its verdicts, since each request has the ids of those before it."""
    return functools.lru_cache(maxsize=4096)(re.compile(pattern, re.ASCII).fullmatch)


def _with_ids(message: Message, *ids: str) -> Message:
    if ids == (tuple(call.id for call in message.tool_calls) or (message.tool_call_id,)):
        return message
    copy: Message | None = message._memo.get(("ids", ids))
    if copy is None:
        if message.tool_calls:
            pairs = zip(message.tool_calls, ids, strict=True)
            copy = replace(message, tool_calls=tuple(replace(call, id=id) for call, id in pairs))
        else:
            copy = replace(message, tool_call_id=ids[0])
        message._memo["ids", ids] = copy
    return copy


def lift_attachments(messages: Sequence[Message]) -> Sequence[Message]:
    """For formats whose results are text: a user message after the results shows their files."""
    lifted: list[Message] = []
    waiting: list[Message] = []
    for message in messages:
        if waiting and message.role != "tool":
            lifted += waiting
            waiting = []
        lifted.append(message)
        if message.role == "tool" and not isinstance(message.content, str):
            if "lifted" not in message._memo:
                files = [part for part in parts_of(message) if not isinstance(part, str)]
                label = f"The tool {message.name or 'call'} also returned this:"
                message._memo["lifted"] = [Message("user", [label, *files])] if files else []
            waiting += message._memo["lifted"]
    return lifted + waiting


def alternating(messages: Sequence[Message]) -> Sequence[Message]:
    """For chat templates in which a user speaks first and last, and never follows a result."""
    turns: list[Message] = []
    last = None
    for message in messages:
        if message.role == "assistant" and last in (None, "assistant"):
            turns.append(Message("user", GO_ON if last else OPENING))
        elif last == "tool" and message.role in ("user", "system"):
            turns.append(Message("assistant", NO_ANSWER))
        turns.append(message)
        last = message.role
    if last == "assistant":
        turns.append(Message("user", GO_ON))
    return turns


def parts_of(message: Message) -> list[Part]:
    """A message's parts, without blank text, and with text files as text, which all models take."""
    if message.role == "system":
        # Few servers allow the role in mid-conversation.
        return [f"<system>\n{message.text}\n</system>"]
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [_inlined(part) for part in parts if not isinstance(part, str) or part.strip()]


def _inlined(part: Part) -> Part:
    if is_text_file(part):
        name, text = dumps(part.name).decode(), part.data.decode("utf-8-sig", "replace")
        return f"<document name={name}>\n{text}\n</document>"
    if isinstance(part, Document) and not is_readable(part):
        return f"[Left out: a file of type {part.media_type}. A Document is a PDF or text.]"
    return part


def text_of(message: Message) -> str:
    """All of a message that can be sent as text."""
    if isinstance(message.content, str) and message.role != "system":
        return message.content
    return "\n".join(part for part in parts_of(message) if isinstance(part, str))


def failed(result: Message) -> bool:
    """Whether a tool message reports anything but success."""
    return (result.extra or {}).get("status") in _FAILED


def legal_name(name: str) -> str:
    """A name that a model made up for a tool, as every vendor will take it back."""
    if name.isascii() and name.isidentifier() and len(name) <= 64:
        return name
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (name if re.match(r"[A-Za-z_]", name) else f"_{name}")[:64]


def arguments_object(arguments: str) -> Json:
    """A call's arguments as an object. Broken ones are kept, so that the model sees its slip."""
    return parsed(arguments) or ({} if _is_empty(arguments) else {"invalid_json": arguments})


def arguments_text(arguments: str) -> str:
    """A call's arguments as the text of an object: servers with chat templates parse them."""
    return arguments if parsed(arguments) else dumps(arguments_object(arguments)).decode()


def _is_empty(arguments: str) -> bool:
    return "".join(arguments.split()) in ("", "{}")


def parsed(arguments: str) -> Json | None:
    """A call's arguments, or `None` if they are not a JSON object."""
    try:
        value = from_json(arguments, allow_inf_nan=False)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, dict) else None


def base64_of(part: Image | Document) -> str:
    """A file's bytes, as text."""
    return base64.b64encode(part.data).decode()


def url_of(part: Image | Document) -> str:
    """A file's address, or else its bytes as a data URL."""
    return part.url or f"data:{part.media_type};base64,{base64_of(part)}"
