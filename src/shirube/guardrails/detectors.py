"""Runs the finders of `Pii(detectors=)`, which may be slow, and so never on the event loop."""

import operator
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shirube._concurrency import off_loop
from shirube._scanning import UNSPACED, Kind, TextSpan, lazy, plain_json, view_of
from shirube.guardrails.custom import describe_exception
from shirube.guardrails.history import map_text, texts_of
from shirube.guardrails.links import SIGNED_LINK
from shirube.guardrails.masking import Masked, rewrite
from shirube.guardrails.options import KIND_NAME, KINDS, Detector
from shirube.guardrails.pii import merged
from shirube.guardrails.placeholders import Placeholders, find_placeholders
from shirube.guardrails.public import is_shared_contact
from shirube.guardrails.scanner import Scanner
from shirube.messages import Message

_JSON_LITERALS = lazy(r"""(?:[][{},:"\s]|true|false|null)*+""")
_TRIMMED = lazy(r"[^\s,;:](?:.*[^\s,;:])?", re.DOTALL)
_SPACED_LETTER = lazy(rf"[^\W_{UNSPACED}]")
_NOT_DETECTED = (*KINDS, SIGNED_LINK, "arguments")  # The last is a deferred call's JSON.
_SHORTEST_REMEMBERED = 4  # A shorter name, such as "Al" or "May", is too often a word.


class DetectorFailed(Exception):
    """A detector gave no usable answer. The message never quotes the text."""


@dataclass(frozen=True, slots=True)
class Detection:
    """One run's detectors, beside its built-in rules."""

    detectors: Sequence[Detector]
    scanner: Scanner
    placeholders: Placeholders
    look_up: Callable[[], Awaitable[None]]

    async def spans(self, view: str, taken: list[TextSpan]) -> list[TextSpan]:
        """`taken`, which the built-in rules found, and what the detectors add."""
        spans = await _detect(self.detectors, view, taken)
        spans = _beside(view, spans, _find_again(view, self.placeholders.kinds))
        return self.scanner.without_public(view, spans)

    async def mask(self, text: str, *, in_json: bool, own: bool) -> Masked:
        """`text` without what either finds."""
        placeholders, plain = self.placeholders, plain_json(text) if in_json else text
        view = view_of(plain, in_json)
        spans = await self.spans(view, self.scanner.find(view, 0, placeholders.kinds))
        if placeholders.public_texts:  # No detector had read these when they were made public.
            values = {(kind, plain[start:end]) for start, end, kind in spans}
            for kind, value in values:
                if kind == "secret" or kind[0] == "[":
                    continue
                if any(any(_places(value, each)) for each in placeholders.public_texts):
                    placeholders.allow(kind, value)
            await self.look_up()
        masked = rewrite(plain, view, spans, placeholders, own, False if in_json else None)
        return masked if masked.kinds else Masked(text)

    async def message(self, message: Message) -> Message:
        """`message` without what either finds."""
        arguments, own = {call.arguments for call in message.tool_calls}, message.role == "user"
        masked = {}
        for text in texts_of(message):
            in_json = text in arguments or (not own and text.startswith(("{", "[")))
            masked[text] = (await self.mask(text, in_json=in_json, own=own)).text
        if all(text == new for text, new in masked.items()):
            return message
        calls = (replace(call, arguments=masked[call.arguments]) for call in message.tool_calls)
        content = map_text(message.content, lambda text: masked.get(text, text))
        return replace(message, content=content, tool_calls=tuple(calls))


def mask_known(text: str, placeholders: Placeholders, in_json: bool) -> str:
    """Where there is no time to run the detectors, what they have already found still goes."""
    view = view_of(text, in_json)
    spans = _beside(view, [*find_placeholders(view)], _find_again(view, placeholders.kinds))
    masked = rewrite(text, view, spans, placeholders, False, False if in_json else None)
    return masked.text if masked.kinds else text


def without_public(text: str, scanner: Scanner, placeholders: Placeholders) -> str:
    """`text` with `(omitted)` for each value that passes only for being public in this run."""
    view = view_of(text)
    found = scanner.find(view, 0, {}) if scanner.suspects(view) else []
    spans = _beside(view, found, _find_again(view, placeholders.public_kinds))
    for start, end, kind in reversed(spans):
        value = text[start:end]
        if placeholders.is_public(kind, value) and not is_shared_contact(kind, value):
            text = f"{text[:start]}(omitted){text[end:]}"
    return text


async def _detect(
    detectors: Sequence[Detector], view: str, taken: list[TextSpan]
) -> list[TextSpan]:
    # A detector may be a remote service, which needs no secret and no placeholder.
    text = _blanked(view, (span for span in taken if span.kind == "secret" or span.kind[0] == "["))
    found: list[TextSpan] = []
    for detector in detectors if text.strip() else ():
        name = getattr(detector, "__name__", type(detector).__name__)
        try:
            results = await off_loop(detector, text)
            if isinstance(results, Iterator):  # A generator does its work only now.
                results = await off_loop(list, results)
        except Exception as error:
            raise DetectorFailed(f"The detector {name} {describe_exception(error)}") from None
        found += _spans(results, name, len(text))
    return _beside(view, taken, found)


def _find_again(view: str, known: Mapping[str, str]) -> Iterator[TextSpan]:
    """Values that a detector found earlier. Out of their sentence, it may well miss them."""
    for value, kind in known.items():
        if kind not in _NOT_DETECTED and len(value) >= _SHORTEST_REMEMBERED:
            found_by = Kind(kind, "a value that was found before")
            yield from (TextSpan(*place, found_by) for place in _places(value, view))


def _places(value: str, text: str) -> Iterator[tuple[int, int]]:
    """Where `value` is in `text`, other than as part of a longer word."""
    end = 0
    while (start := text.find(value, end)) >= 0:
        end = start + len(value)
        joined = start and _SPACED_LETTER.match(text, start - 1)
        if not (joined or _SPACED_LETTER.match(text, end)):
            yield start, end


def _beside(view: str, taken: list[TextSpan], found: Iterable[TextSpan]) -> list[TextSpan]:
    """`taken`, and the parts of `found` that lie outside it, in order."""
    parts, index = [], 0
    for start, end, kind in merged(found):
        while index < len(taken) and taken[index].end <= start:
            index += 1
        while index < len(taken) and taken[index].start < end:
            parts.append(TextSpan(start, max(start, taken[index].start), kind))
            start = min(end, taken[index].end)
            if taken[index].end > end:
                break
            index += 1
        parts.append(TextSpan(start, end, kind))
    trimmed = ((_TRIMMED.search(view, start, end), kind) for start, end, kind in parts)
    kept = (
        TextSpan(*value.span(), kind)
        for value, kind in trimmed
        if value and not _JSON_LITERALS.fullmatch(value[0])
    )
    return sorted([*taken, *kept])


def _blanked(text: str, spans: Iterable[TextSpan]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end, _ in spans:
        pieces += text[done:start], " " * (end - start)
        done = end
    return "".join(pieces) + text[done:]


def _spans(results: Any, detector: str, length: int) -> list[TextSpan]:
    try:
        found = [(operator.index(r.start), operator.index(r.end), r.kind) for r in results]
    except (AttributeError, TypeError):
        raise DetectorFailed(
            f"The detector {detector} must return objects with a start, an end and a kind"
        ) from None
    for start, end, kind in found:
        if not 0 <= start <= end <= length:
            raise DetectorFailed(f"The detector {detector} returned a span outside the text")
        if not isinstance(kind, str) or not KIND_NAME.fullmatch(kind):
            raise DetectorFailed(
                f"The detector {detector} returned a kind that is not up to 24 letters, digits "
                "and underscores"
            )
    rule = f"the detector {detector}"
    return [TextSpan(start, end, Kind(kind.lower(), rule)) for start, end, kind in found]
