"""The output rails. Nothing of an answer is released until they have passed it.

Invariant: an answer that arrives whole goes through the same steps as one that arrives in deltas,
and no step depends on where the deltas were cut. So both give the same result.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

from shirube._scanning import TextSpan, lazy, plain_json, view_of
from shirube.guardrails.custom import GuardrailCheck
from shirube.guardrails.masking import UNAVAILABLE, display, mask, rewrite
from shirube.guardrails.placeholders import find_placeholders, placeholders_in
from shirube.guardrails.prompt_leak import Instructions, PromptLeakDetector
from shirube.guardrails.sentences import Sentences
from shirube.guardrails.stream_buffer import StreamBuffer

if TYPE_CHECKING:
    from shirube.guardrails.runner import GuardrailRunner

_CONTEXT = 96  # Released text that is kept, since a label before a value decides what it is.
_ADDED_KIND_REACH = 128  # Nothing is known of a user's pattern, so this much is always held.
_RESCAN_FREELY = 256  # A longer tail is rescanned only when it has grown by a share: linear time.
_SINGLE_FETCHES = 8
_OPEN_ESCAPE = lazy(r"(?<!\\)(?:\\\\)*+(\\(?:u[0-9a-fA-F]{0,3})?)\Z")


class Answer(NamedTuple):
    """A model's text after the output rails: `shown` is for the user, `masked` for the history."""

    shown: str
    masked: str


class OutputFilter:
    """The output rails over one model call's text.

    Attributes:
        awaits: Whether deltas must go to `afeed`, because custom rails check them as they come,
            or because the values of placeholders are fetched as they are met.
    """

    def __init__(
        self, runner: "GuardrailRunner", instructions: Sequence[Instructions], in_json: bool
    ) -> None:
        rails = runner.rails
        self._runner, self._scanner = runner, rails.scanner
        self._leak_detectors = [PromptLeakDetector(each) for each in instructions]
        incremental = bool(rails.output) and all(rail.incremental for rail in rails.output)
        self._sentences = Sentences(runner) if incremental else None
        self._holds_all = bool(rails.output) and not incremental
        self._fetches = bool(runner.placeholders.deferred)
        self._fetched = 0
        self._tail = ""  # The latest text, in which a placeholder may have begun.
        self.awaits = incremental or self._fetches
        self._open = not (rails.scanner.active or instructions or rails.output)
        self._in_json = in_json and not self._open

        self._held = ""  # Not yet scanned.
        self._arrived: list[str] = []  # What has come since `_held` was last looked at,
        self._due = 0  # and how much more must come before it is looked at again.
        self._quick = False  # Whether `_held` is a plain word, and all that is held.
        self._word_limit = 0 if self._holds_all or self._scanner.added else self._scanner.plain_word
        self._words: list[str] = []  # Plain words released since the last scan.
        self._context = ""
        self._in_string = False
        self._masked: list[str] = []
        self._shown: list[str] = []
        self._released = 0  # How many of `_shown` are out.
        self._kinds: set[str] = set()
        self._displayed: dict[str, list[str]] = {}

    def feed(self, delta: str) -> str:
        """Take in more text, and return what may be shown now."""
        if self._quick:
            word = delta[1:]
            if delta[:1] == " " and word.isalpha() and len(word) < self._word_limit:
                return self._next_word(word)
            if delta.isalpha() and delta.isascii() and len(self._held + delta) < self._word_limit:
                self._held += delta
                return ""
        elif self._open:
            self._words.append(delta)
            return delta
        self._arrived.append(delta)
        self._due -= len(delta)
        return "" if self._due > 0 or self._holds_all else self._advance(final=False)

    async def afeed(self, delta: str) -> str:
        """`feed`, for a gate that `awaits`."""
        if self._fetches:
            await self._fetch(delta)
        passed = self.feed(delta)
        return await self._sentences.feed(passed) if self._sentences and passed else passed

    async def finish(self) -> tuple[str, Answer]:
        """The text has ended. Returns the rest to show, and the whole answer."""
        runner = self._runner
        rest = self._advance(final=True)
        shown, masked = "".join(self._shown), "".join(self._masked)
        runner.report_built_in("output", self._kinds, runner.rails.passes_output)
        if self._sentences:
            rest, checked = await self._sentences.finish(rest)
        elif self._holds_all:
            check = GuardrailCheck(shown, runner.context, part="answer")
            rest = checked = await runner.ask_all(runner.rails.output, check)
        else:
            checked = shown
        return rest, Answer(checked, masked if checked == shown else self._mask_again(checked))

    async def whole(self, text: str) -> Answer:
        """The answer for a text that has arrived all at once."""
        if self._fetches:
            await self._fetch(text)
        self._held = text
        return (await self.finish())[1]

    async def _fetch(self, delta: str) -> None:
        runner, text = self._runner, self._tail + delta
        self._tail = text[-_CONTEXT:]
        if "_" in text:
            met = set(placeholders_in(text)) - runner.placeholders.entries.keys()
            for placeholder in met:
                runner.placeholders.want(placeholder)
            if met & runner.placeholders.wanted:
                self._fetched += 1
                if self._fetched > _SINGLE_FETCHES:  # A long list would cost a query for each row.
                    runner.placeholders.want_deferred()
                await runner.look_up()

    def _next_word(self, word: str) -> str:
        """The common case: a plain word has been ended by the start of another."""
        ended, self._held = self._held, word
        self._words.append(released := ended + " ")
        reciting = 0
        for recital in self._leak_detectors:
            if ended.isascii():
                reciting += recital.step(ended.lower())
            else:
                recital.read(ended)
                reciting += recital.length
        if not reciting:
            return released
        self._words.pop()
        self._keep_words()
        self._keep(released, released, released)
        self._quick = False
        return self._release(final=False)

    def _advance(self, final: bool) -> str:
        self._keep_words()
        text, unread = self._held + "".join(self._arrived), ""
        self._arrived.clear()
        if self._in_json and "\\" in text:
            if not final and (escape := _OPEN_ESCAPE.search(text)):
                text, unread = text[: escape.start(1)], escape[1]
            text = plain_json(text)
        view = view_of(text, self._in_json)
        cut, spans = self._cut(view, final)
        self._held = text[cut:] + unread
        self._due = len(self._held) // 4 if len(self._held) > _RESCAN_FREELY else 0
        if cut:
            self._pass(text[:cut], view[:cut], spans)
        released = self._release(final)
        self._quick = (
            len(self._held) < self._word_limit
            and self._held.isalpha()
            and self._released == len(self._shown)
        )
        return released

    def _cut(self, view: str, final: bool) -> tuple[int, list[TextSpan]]:
        """How much of `view` is settled, and what that part holds."""
        start, whole = len(self._context), self._context + view
        buffer = StreamBuffer(whole, start)
        margin = _ADDED_KIND_REACH if self._scanner.added else 0
        cut = len(whole) if final else buffer.last_cut(margin)
        if cut == start or not self._scanner.suspects(view):
            return self._outside_escape(view, cut - start), []
        spans = self._scanner.find(whole, start)
        while spans and spans[-1].end > cut:
            if (crossing := spans.pop()).start < cut:
                cut = buffer.cut_before(crossing.start)
        found = [TextSpan(first - start, end - start, kind) for first, end, kind in spans]
        return self._outside_escape(view, cut - start), found

    def _outside_escape(self, view: str, cut: int) -> int:
        """An escape is blank in the view, and must not be cut in two."""
        while 0 < cut < len(view) and view[cut - 1 : cut + 1].isspace():
            cut += 1
        return cut

    def _pass(self, text: str, view: str, spans: list[TextSpan]) -> None:
        masked = shown = text
        if spans:
            in_string = self._in_string if self._in_json else None
            masked, kinds = rewrite(text, view, spans, self._runner.placeholders, False, in_string)
            self._kinds.update(kinds)
            shown = show(masked, self._runner, self._in_json, self._displayed)
        self._in_string ^= view.count('"') % 2 == 1
        self._keep(view, masked, shown)
        for recital in self._leak_detectors:
            recital.read(view)

    def _keep(self, view: str, masked: str, shown: str) -> None:
        self._context = (self._context + view)[-_CONTEXT:]
        self._masked.append(masked)
        self._shown.append(shown)

    def _keep_words(self) -> None:
        if self._words:
            words = "".join(self._words)
            self._words.clear()
            self._keep(view_of(words), words, words)
            self._released += 1

    def _release(self, final: bool) -> str:
        """What has been scanned, unless it may be the start of a recital of the instructions."""
        for recital in self._leak_detectors:
            if recital.leaked:
                self._runner.stop(
                    "system_prompt_leak",
                    "output",
                    "The answer recites the agent's instructions.",
                    rule=f"{recital.leaked} letters of the instructions, word for word",
                    option="knowledge= for text to quote, or Security(system_prompt_leak=False)",
                )
        if not final and any(recital.length for recital in self._leak_detectors):
            return ""
        first, self._released = self._released, len(self._shown)
        return "".join(self._shown[first:])

    def _mask_again(self, shown: str) -> str:
        """The history's form of an answer that a custom rail has rewritten."""
        if self._displayed:
            values = "|".join(map(re.escape, sorted(self._displayed, key=len, reverse=True)))
            counts = Counter(re.findall(values, shown))
            ways = {text: _way_back(text, self._displayed[text], n) for text, n in counts.items()}
            shown = re.sub(values, lambda value: next(ways[value[0]]), shown)
        masked = mask(shown, self._scanner, self._runner.placeholders, False, self._in_json)
        return masked.text if masked else shown


def _way_back(shown: str, placeholders: list[str], count: int) -> Iterator[str]:
    """Two values can look alike once partly hidden. Then only their order tells them apart."""
    if shown != UNAVAILABLE and len(placeholders) == count:
        return iter(placeholders)
    return repeat(placeholders[0] if shown != UNAVAILABLE and len({*placeholders}) == 1 else shown)


def show(
    masked: str, runner: "GuardrailRunner", in_json: bool, displayed: dict[str, list[str]]
) -> str:
    """`masked` as the user sees it. `displayed` gains the way back to each placeholder."""
    pieces: list[str] = []
    done = 0
    for start, end, placeholder in find_placeholders(view_of(masked, in_json)):
        shown = display(placeholder, runner.placeholders, runner.rails.show, in_json)
        displayed.setdefault(shown, []).append(placeholder)
        pieces += masked[done:start], shown
        done = end
    return "".join(pieces) + masked[done:]
