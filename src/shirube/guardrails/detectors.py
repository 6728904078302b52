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
from shirube.guardrails.masking import Masked, rewrite
from shirube.guardrails.options import KIND_NAME, KINDS, Detector
from shirube.guardrails.pii import merged
from shirube.guardrails.placeholders import Placeholders, find_placeholders
from shirube.guardrails.scanner import Scanner
from shirube.messages import Message

_JSON_LITERALS = lazy(r"""(?:[][{},:"\s]|true|false|null)*+""")
_TRIMMED = lazy(r"[^\s,;:](?:.*[^\s,;:])?", re.DOTALL)
_SPACED_LETTER = lazy(rf"[^\W_{UNSPACED}]")
_SHORTEST_REMEMBERED = 4  # A shorter name, such as "Al" or "May", is too often a word.


class DetectorFailed(Exception):
    """A detector gave no usable answer. The message never quotes the text."""


@dataclass(frozen=True, slots=True)
class Detection:
    """One run's detectors, beside its built-in rules."""

    detectors: Sequence[Detector]
    scanner: Scanner
    placeholders: Placeholders

    async def spans(self, view: str, taken: list[TextSpan]) -> list[TextSpan]:
        """`taken`, which the built-in rules found, and what the detectors add."""
        spans = await _detect(self.detectors, view, taken)
        spans = _beside(view, spans, _find_again(view, self.placeholders.kinds))
        return self.scanner.without_public(view, spans)

    async def mask(self, text: str, *, in_json: bool, own: bool) -> Masked:
        """`text` without what either finds."""
        plain, view, spans = await self._read(text, in_json)
        masked = rewrite(plain, view, spans, self.placeholders, own, False if in_json else None)
        return masked if masked.kinds else Masked(text)

    async def mask_public(
        self, text: str, in_json: bool, look_up: Callable[[], Awaitable[None]]
    ) -> Masked:
        """A public text, without those of its values that `look_up` finds in the vault."""
        plain, view, spans = await self._read(text, in_json)
        for start, end, kind in spans:
            if kind != "secret" and kind[0] != "[":
                self.placeholders.allow(kind, plain[start:end])
        await look_up()
        masked = rewrite(plain, view, spans, self.placeholders, False, False if in_json else None)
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

    async def _read(self, text: str, in_json: bool) -> tuple[str, str, list[TextSpan]]:
        plain = plain_json(text) if in_json else text
        view = view_of(plain, in_json)
        taken = self.scanner.find(view, 0, self.placeholders.kinds)
        return plain, view, await self.spans(view, taken)


def mask_known(text: str, placeholders: Placeholders, in_json: bool) -> str:
    """Where there is no time to run the detectors, what they have already found still goes."""
    view = view_of(text, in_json)
    spans = _beside(view, [*find_placeholders(view)], _find_again(view, placeholders.kinds))
    masked = rewrite(text, view, spans, placeholders, False, False if in_json else None)
    return masked.text if masked.kinds else text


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
        if kind in KINDS or len(value) < _SHORTEST_REMEMBERED:
            continue
        end = 0
        while (start := view.find(value, end)) >= 0:
            end = start + len(value)
            joined = start and _SPACED_LETTER.match(view, start - 1)
            if not (joined or _SPACED_LETTER.match(view, end)):
                yield TextSpan(start, end, Kind(kind, "a value that was found before"))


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
