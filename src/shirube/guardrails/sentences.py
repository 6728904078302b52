"""Gives an answer to incremental guardrails a sentence at a time, streamed or not."""

from typing import TYPE_CHECKING

from shirube._scanning import lazy
from shirube.guardrails.custom import GuardrailCheck
from shirube.traces import Verdict

if TYPE_CHECKING:
    from shirube.guardrails.runner import GuardrailRunner

_LONGEST = 200
_END = lazy(r"[.!?]\s|[\n。！？]")
_SPACE = lazy(r"\s")


class Sentences:
    """One answer's way through the incremental guardrails."""

    def __init__(self, runner: "GuardrailRunner") -> None:
        self._runner = runner
        self._text = ""
        self._unfinished = ""  # The last piece, if it was cut for length.
        self._passed: list[str] = []
        self._acted: set[str] = set()

    async def feed(self, text: str) -> str:
        """Take in more text, and return the sentences that have now passed."""
        text, start, first = self._text + text, 0, len(self._passed)
        while end := _piece_end(text, start):
            await self._check(text[start:end])
            start = end
        self._text = text[start:]
        return "".join(self._passed[first:])

    async def finish(self, text: str) -> tuple[str, str]:
        """The rest to show, and the whole answer."""
        first = len(self._passed)
        await self.feed(text)
        if self._text:
            await self._check(self._text)
        for rail in self._runner.rails.output:
            if rail.name not in self._acted:
                self._runner.report(Verdict(rail.name, "output", "allow"))
        return "".join(self._passed[first:]), "".join(self._passed)

    async def _check(self, piece: str) -> None:
        runner, finished = self._runner, _END.search(piece)
        for rail in runner.rails.output if piece.strip() else ():
            redacted = await runner.ask(rail, GuardrailCheck(piece, runner.context, part="answer"))
            if redacted is not None:
                piece = redacted
                self._acted.add(rail.name)
            if self._unfinished:  # A phrase may lie across the cut, and must not get out whole.
                seam = GuardrailCheck(self._unfinished + piece, runner.context, part="answer")
                again = await runner.ask(rail, seam)
                if again is not None and again != seam.text:
                    piece = again[_shared_start(again, self._unfinished) :]
        self._unfinished = "" if finished else piece
        self._passed.append(piece)


def _piece_end(text: str, start: int) -> int:
    """Where the piece at `start` ends, or 0 if that is not known yet."""
    limit = start + _LONGEST
    if found := _END.search(text, start, limit) or _SPACE.search(text, limit, limit + _LONGEST):
        return found.end()
    return limit + _LONGEST if len(text) >= limit + _LONGEST else 0


def _shared_start(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))
