"""A model's text on its way to the user. It leaves only through the output guardrails."""

from shirube.events import TextReset, TextStreamed
from shirube.guardrails.masking import undisplay
from shirube.guardrails.runner import Answer, GuardrailRunner, OutputFilter
from shirube.runtime.outlet import Outlet

_SILENCE = Answer("", "")


class ReplyText:
    """The text of one turn, over all the attempts and calls that it takes."""

    __slots__ = ("_filter", "_guard", "_in_json", "_outlet", "_shown", "_since", "_streamed")

    def __init__(self, guard: GuardrailRunner, outlet: Outlet, *, in_json: bool) -> None:
        self._guard, self._outlet, self._in_json = guard, outlet, in_json
        self._since = len(outlet.events)
        self._filter: OutputFilter | None = None
        self._streamed: str | None = None  # The text of the reply whose deltas the filter has had.
        self._shown = False

    def filter(self) -> OutputFilter:
        self._filter = self._filter or self._guard.stream(in_json=self._in_json)
        return self._filter

    def show(self, released: str) -> None:
        self._shown = True
        self._outlet.add(TextStreamed(released))

    def end_stream(self, text: str) -> None:
        self._streamed = text

    def reset(self, reason: str) -> None:
        """Take back whatever has been shown."""
        if self._shown:
            self._outlet.add(TextReset(reason))
        self._filter, self._streamed, self._shown = None, None, False

    async def finish(self, text: str) -> Answer:
        """Show the rest of `text`, which middleware may have put in the place of what streamed."""
        if self._filter and text == self._streamed:
            rest, answer = await self._filter.finish()
        else:
            self.reset("replaced")
            answer = await self._guard.answer(text, in_json=self._in_json) if text else _SILENCE
            rest = answer.shown
        if rest:
            self.show(rest)
        return answer

    def interrupted(self) -> str:
        """What the user has read of a reply that was stopped, masked again."""
        guard, text = self._guard, self._outlet.text_delivered(self._since)
        text = undisplay(text, guard.placeholders, guard.rails.show, self._in_json)
        return guard.mask(text) if text.strip() else ""
