"""A model's text on its way to the user. It leaves only through the output guardrails."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from shirube.events import TextReset, TextStreamed
from shirube.guardrails.masking import undisplay
from shirube.guardrails.runner import Answer, GuardrailRunner, OutputFilter
from shirube.model.chain import Replied, Restart
from shirube.runtime.outlet import Outlet

_SILENCE = Answer("", "")


class ReplyText:
    """The text of one turn, over all the attempts and calls that it takes."""

    __slots__ = ("_deltas", "_filter", "_guard", "_in_json", "_outlet", "_shown", "_since")

    def __init__(self, guard: GuardrailRunner, outlet: Outlet, *, in_json: bool) -> None:
        self._guard, self._outlet, self._in_json = guard, outlet, in_json
        self._since = len(outlet.events)
        self._filter: OutputFilter | None = None
        self._deltas: list[str] = []  # Those that the filter has had.
        self._shown = False

    async def relay(self, items: AsyncGenerator[str | Restart | Replied, None]) -> Replied:
        """Show a streamed call's text as the guardrails release it, and return its reply."""
        self.reset("replaced")
        outlet = self._outlet
        async with aclosing(items):
            async for item in items:
                if isinstance(item, str):
                    self._deltas.append(item)
                    if (checks := self._filter) is None:
                        checks = self._filter = self._guard.stream(in_json=self._in_json)
                    if released := await checks.afeed(item) if checks.awaits else checks.feed(item):
                        self._shown = True
                        outlet.add(TextStreamed(released))
                        if outlet.observers:
                            await outlet.notify_or_stop(self._guard.scrub)
                elif isinstance(item, Restart):
                    self.reset(item.reason)
                else:
                    replied = item
        return replied

    def reset(self, reason: str) -> None:
        """Take back whatever has been shown."""
        if self._shown:
            self._outlet.add(TextReset(reason))
        self._filter, self._deltas, self._shown = None, [], False

    async def finish(self, text: str) -> Answer:
        """Show the rest of `text`, which middleware may have put in the place of what streamed."""
        if self._filter and text == "".join(self._deltas):
            rest, answer = await self._filter.finish()
        else:
            self.reset("replaced")
            answer = await self._guard.answer(text, in_json=self._in_json) if text else _SILENCE
            rest = answer.shown
        if rest:
            self._shown = True
            self._outlet.add(TextStreamed(rest))
        return answer

    def interrupted(self) -> str:
        """What the user has read of a reply that was stopped, masked again."""
        guard, text = self._guard, self._outlet.text_delivered(self._since)
        text = undisplay(text, guard.placeholders, guard.rails.show, self._in_json)
        return guard.mask(text) if text.strip() else ""
