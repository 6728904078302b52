"""What code takes from old messages: lines to summarise, values to keep, and search results."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from shirube.citations import SEARCH_TOOL
from shirube.guardrails.placeholders import PLACEHOLDER
from shirube.guardrails.runner import unfenced
from shirube.history import NOTICE, exchange_starts, is_from_runtime, mark
from shirube.messages import Message
from shirube.search import bm25, terms
from shirube.search.index import Index
from shirube.search.query import Query
from shirube.search.words import split_names

_USER_SAID = "The user said: "
_IDENTIFIER = re.compile(
    rf"""{PLACEHOLDER.pattern} | https?://[^\s"<>]{{1,200}}(?<![.,)])
    | (?<![\w./-])(?=[\w/-]{{0,60}}\d)\w[\w/-]{{2,60}}\w(?![\w/-]|\.\d)""",
    re.VERBOSE,
)
_NAMES_AN_ID = re.compile(r"(?i)\b(?:id|number|no|code|ref|reference|key|sku|ticket|tracking)s?$")
_MOST_A_RESULT = 12
_ARGUMENT_BYTES, _PROMPT_BYTES, _RESULT_BYTES = 150, 300, 1_500
_PIECE_CHARS = 900
_PAIR = 0.3  # The weight of two adjacent terms of a query. A single term has 1.
_EARLIER_PROMPT = 0.3  # "Yes, please" is about whatever was asked before it.


def cut(text: str, size: int) -> str:
    """At most `size` bytes of the text, ending between words so that no value is left in part."""
    data = text.encode(errors="replace")
    if len(data) <= size:
        return text
    kept = data[: max(size - 3, 0)].decode(errors="ignore")
    return re.sub(r"[!-~]{1,80}\Z", "", kept) + "…"


def latest(lines: Sequence[str], size: int) -> list[str]:
    """The last lines that fit in `size` bytes."""
    kept: list[str] = []
    for line in reversed(lines):
        if (size := size - len(line.encode(errors="replace")) - 1) < 0:
            break
        kept.append(line)
    return kept[::-1]


def transcript(messages: Sequence[Message], size: int) -> list[str]:
    """A line for each message, in `size` bytes. The longest are cut before any is left out."""
    lines = [
        f"{label}: {cut(text, _RESULT_BYTES) if message.role == 'tool' else text}"
        for message, label, text in _labelled(messages)
    ]
    most = size
    while most > _PROMPT_BYTES and len(latest(lines, size)) < len(lines):
        lines = [cut(line, most) for line in lines]
        most //= 2
    return latest(lines, size)


def values(messages: Sequence[Message]) -> Iterator[str]:
    """A line for each placeholder of a prompt or a notice, and for each result's identifiers."""
    for message, label, text in _labelled(messages):
        if message.role == "user":
            for found in PLACEHOLDER.finditer(text):
                lead = text[max(found.start() - 80, 0) : found.start()].split()[-6:]
                said = f"{label}: " if is_from_runtime(message) else _USER_SAID
                yield said + " ".join([*lead, found[0]])
        elif message.role == "tool" and not mark(message, "status"):
            new = [*dict.fromkeys(_identifiers(_parsed(text), ""))][:_MOST_A_RESULT]
            if new:
                yield f"{label}: {', '.join(new)}"


def most_useful(lines: Sequence[str], size: int) -> list[str]:
    """The newest of `values` that fit. The user's own may take up to half, however old."""
    lines = [*dict.fromkeys(reversed(lines))][::-1]
    lines = [cut(line, max(size // 2, _PROMPT_BYTES)) for line in lines]
    own = latest([line for line in lines if line.startswith(_USER_SAID)], size // 2)
    others = [line for line in lines if line not in own]
    kept = {*own, *latest(others, size - sum(len(line.encode()) + 1 for line in own))}
    return [line for line in lines if line in kept]


def unsettled_calls(messages: Sequence[Message]) -> dict[str, str]:
    """A line for each deferred call, by its request's id, and each doubt, by its tool's name."""
    lines = {}
    for message, label, _ in _labelled(messages):
        if request := mark(message, "approval"):
            lines[request] = f"{label} has not run. It is pending, as request {request}."
        elif message.role == "tool" and mark(message, "status") == "unknown":
            lines[message.name] = f"{label} was interrupted, and may or may not have taken effect."
    return lines


class Exchanges:
    """A conversation's exchanges, or the parts of long ones, ready to be searched."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._found: list[dict[str, Any]] = []
        texts: list[dict[str, float]] = []
        before: dict[str, float] = {}
        bounds = pairwise([*exchange_starts(messages), len(messages)])
        for turn, (start, end) in enumerate(bounds, 1):
            for piece in _pieces(messages[start:end]):
                self._found.append({"earlier_turn": turn, "text": piece})
                texts.append(before | Counter(_terms(piece)))
            prompt = terms(cut(messages[start].text, _PROMPT_BYTES))
            before = dict.fromkeys(prompt, _EARLIER_PROMPT)
        self._index = Index(texts)

    def search(self, query: str, limit: int) -> list[dict[str, Any]]:
        """The best matches, each with its turn's number. Of equals the later wins."""
        parsed = Query.parse(split_names(query))
        weights = parsed.weights | dict.fromkeys(map(" ".join, pairwise(parsed.terms)), _PAIR)
        return [self._found[number] for number in bm25.best(self._index.scores(weights), limit)]


def _terms(text: str) -> list[str]:
    """Pairs of adjacent terms count too, since the turns of one conversation are much alike."""
    found = terms(split_names(PLACEHOLDER.sub(lambda it: it[0][1:].rpartition("_")[0], text)))
    return [*found, *map(" ".join, pairwise(found))]


def _pieces(exchange: Sequence[Message]) -> Iterator[str]:
    """An exchange, whole if it is short. Each part of a long one begins with its prompt."""
    lines = [(label, text) for _, label, text in _labelled(exchange)]
    whole = "\n".join(f"{label}: {text}" for label, text in lines)
    if len(whole) <= 2 * _PIECE_CHARS:
        yield whole
        return
    prompt = f"{lines[0][0]}: {cut(lines[0][1], _PROMPT_BYTES)}\n"
    for at, (label, text) in enumerate(lines):
        if at or len(text) > _PROMPT_BYTES:
            yield from (f"{prompt if at else ''}{label}: {part}" for part in _parts(text))


def _parts(text: str) -> Iterator[str]:
    """Cut between records or lines if it can be, so that a value stays beside its description."""
    start = 0
    while len(text) - start > _PIECE_CHARS:
        window = (start + _PIECE_CHARS // 3, start + _PIECE_CHARS)
        breaks = (text.rfind(gap, *window) + len(gap) for gap in ("},", "\n", ". ", '",', " "))
        end = next((at for at in breaks if at > window[0]), window[1])
        yield text[start:end]
        start = end
    yield text[start:]


def _labelled(messages: Sequence[Message]) -> Iterator[tuple[Message, str, str]]:
    """Each message that has text, with who said it. A result's label is its call."""
    arguments: dict[str | None, str] = {}
    for message in messages:
        arguments.update((call.id, call.arguments) for call in message.tool_calls)
        if message.role == "tool" and message.name == SEARCH_TOOL:
            continue  # Its passages can be found again, by a caller who may still read them.
        if message.role == "tool":
            given = cut(arguments.get(message.tool_call_id, ""), _ARGUMENT_BYTES)
            text = unfenced(message.text) if mark(message, "untrusted") else message.text
            yield message, f"{message.name}({given})", text
        elif is_from_runtime(message):
            # In a tool's result, the guardrails would take its prefix for a forged system turn.
            yield message, "Notice", message.text.removeprefix(NOTICE).lstrip()
        elif message.text and message.role != "system":
            yield message, message.role.capitalize(), message.text


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _identifiers(value: Any, key: str) -> Iterator[str]:
    """What looks like an identifier, and any single word under a key that names one."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _identifiers(each, name)
    elif isinstance(value, list):
        for each in value:
            yield from _identifiers(each, key)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        text, label = str(value), f"{key}=" if re.fullmatch(r"[\w-]{1,40}", key) else ""
        if _NAMES_AN_ID.search(split_names(key)) and re.fullmatch(r"\S{1,100}", text):
            yield label + text
        else:
            yield from (label + found for found in _IDENTIFIER.findall(text))
