"""Masks messages that come from outside. A clean one is scanned once in its life."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from shirube._scanning import plain_json, view_of
from shirube.guardrails.masking import allow_public, mask
from shirube.guardrails.placeholders import Placeholders, placeholders_in, split_off_placeholders
from shirube.guardrails.scanner import Scanner
from shirube.messages import Content, Document, Message, Part, is_text_file


def text_of(part: Part) -> str | None:
    """The text of a part that is text, or a document of text."""
    if isinstance(part, str):
        return part
    return part.data.decode(errors="replace") if is_text_file(part) else None


def with_text(part: Part, text: str) -> Part:
    """`part`, which has text, with `text` instead."""
    if text == text_of(part):
        return part
    return replace(part, data=text.encode(errors="replace")) if isinstance(part, Document) else text


def renamed(part: Part, change: Callable[[str], str]) -> Part:
    """A file's name goes to the model too."""
    return replace(part, name=change(part.name)) if isinstance(part, Document) else part


def mask_history(
    messages: Sequence[Message], scanner: Scanner, placeholders: Placeholders, kinds: set[str]
) -> list[Message]:
    """`messages`, masked. `kinds` gains what was taken out of them."""
    mark = scanner.mark
    # Under `mark`, a message that needs no change keeps the placeholders that it holds.
    unsettled = [message for message in messages if message._memo.get(mark) != ()]
    texts = [text for message in unsettled if (text := _plain_text(message)) is not None]
    if len(texts) == len(unsettled) and not scanner.suspects(view_of("\n".join(texts))):
        for message in unsettled:
            message._memo[mark] = ()
        return list(messages)
    return [_mask_message(message, scanner, placeholders, kinds) for message in messages]


def _plain_text(message: Message) -> str | None:
    """All of a message's text, unless it has files, or JSON whose escapes could hide a value."""
    if not isinstance(message.content, str):
        return None
    if not (message.name or message.tool_calls or message.role == "tool"):
        return message.content
    arguments = [call.arguments for call in message.tool_calls]
    text = "\n".join([message.name or "", message.content, *arguments])
    return None if "\\" in text else text


def _mask_message(
    message: Message, scanner: Scanner, placeholders: Placeholders, kinds: set[str]
) -> Message:
    # In a prompt that a run recorded, every placeholder stands for a value that the user gave.
    # The loop's own remarks, which have an `extra`, may quote anyone's.
    claimed = message.role == "user" and message.run_id is not None and not message.extra
    met: list[str] | None = message._memo.get(scanner.mark)
    if met is None:
        met = []
        message = _scan_message(message, scanner, placeholders, kinds, met)
    if message.role == "user":
        for placeholder in met:
            placeholders.want(placeholder, claimed)
    else:
        placeholders.deferred += met
    return message


def _scan_message(
    message: Message, scanner: Scanner, placeholders: Placeholders, kinds: set[str], met: list[str]
) -> Message:
    """`message`, masked. `met` gains the placeholders that it already had."""
    public = bool(message.extra and message.extra.get("public"))

    def masked(text: str, in_json: bool = False) -> str:
        in_json = in_json or (message.role == "tool" and text.startswith(("{", "[")))
        if public:
            allow_public(text, scanner, placeholders, in_json)
        if "[" in text and not scanner.added:  # A stored text has placeholders, and nothing else.
            rest, names = split_off_placeholders(text)
            if names and not _holds_anything(rest, scanner, in_json):
                met.extend(names)
                return text
        found = mask(text, scanner, placeholders, message.role == "user", in_json)
        if found is None:
            return text
        kinds.update(found.kinds)
        met.extend(placeholders_in(text))
        return found.text

    content = map_text(message.content, masked)
    calls = [replace(call, arguments=masked(call.arguments, True)) for call in message.tool_calls]
    name = message.name if message.role == "tool" else message.name and masked(message.name)
    if content is not message.content or calls != list(message.tool_calls) or name != message.name:
        return replace(message, content=content, tool_calls=tuple(calls), name=name)
    # The memo outlives this run, so it must not rest on what is public in this run alone.
    if not placeholders.has_public:
        message._memo[scanner.mark] = tuple(met)
    return message


def _holds_anything(text: str, scanner: Scanner, in_json: bool) -> bool:
    view = view_of(plain_json(text), True) if in_json else view_of(text)
    return scanner.suspects(view) and bool(scanner.find(view, 0, {}))


def has_public_value(message: Message, scanner: Scanner, placeholders: Placeholders) -> bool:
    """Whether a masked message has a value that was let through for being public in this run."""
    for text in texts_of(message):
        view = view_of(text, in_json=True)
        for start, end, kind in scanner.find(view, 0, {}) if scanner.suspects(view) else ():
            if placeholders.is_public(kind, text[start:end]):
                return True
    return False


def texts_of(message: Message) -> list[str]:
    """All the text in a message: its content's, and its calls' arguments."""
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [*filter(None, map(text_of, parts)), *(call.arguments for call in message.tool_calls)]


def map_text(content: Content, change: Callable[[str], str]) -> Content:
    """`content` with each text changed, or `content` itself if none was."""
    if isinstance(content, str):
        return change(content)
    parts = [p if (text := text_of(p)) is None else with_text(p, change(text)) for p in content]
    parts = [renamed(part, change) for part in parts]
    return content if parts == list(content) else parts
