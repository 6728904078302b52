"""Masks and checks the text that middleware has put in a model call."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from shirube.guardrails.history import renamed, text_of, with_text
from shirube.guardrails.runner import Blocked, GuardrailRunner
from shirube.history import paired
from shirube.messages import Content, Message
from shirube.middleware.types import ContextBlock

_WITHHELD = "[A guardrail withheld this text.]"


class AddedText:
    """Checks each text once in a run, however many of its calls carry it."""

    def __init__(self, guard: GuardrailRunner) -> None:
        self._guard = guard
        self._done: dict[tuple[object, ...], str] = {}

    def instructions(self, text: str) -> str:
        return self._guard.instructions(self._guard.mask(text))

    async def context(self, blocks: Sequence[ContextBlock]) -> str:
        texts = [await self._check(b.text, b.source, untrusted=b.untrusted) for b in blocks]
        return "\n\n".join(filter(None, texts))

    async def messages(self, messages: Sequence[Message], known: Collection[int]) -> list[Message]:
        """`messages`, valid for every vendor. Those whose `id` is `known` are already checked."""
        return paired([m if id(m) in known else await self._message(m) for m in messages])

    async def _message(self, message: Message) -> Message:
        guard, is_prompt = self._guard, message.role == "user"
        content: Content
        if isinstance(message.content, str):
            content = await self._check(message.content, "middleware", is_prompt=is_prompt)
        else:
            content = []
            for part in message.content:
                if (text := text_of(part)) is not None:
                    part = with_text(
                        part, await self._check(text, "middleware", is_prompt=is_prompt)
                    )
                content.append(renamed(part, guard.mask))
        calls = tuple(
            replace(call, arguments=guard.mask(call.arguments, in_json=True))
            for call in message.tool_calls
        )
        name = message.name if message.role == "tool" else message.name and guard.mask(message.name)
        return replace(message, content=content, tool_calls=calls, name=name)

    async def _check(
        self, text: str, source: str, *, untrusted: bool = False, is_prompt: bool = False
    ) -> str:
        guard = self._guard
        key = (text, untrusted, is_prompt, guard.rails)  # A specialist may be stricter.
        if key not in self._done:
            guard.notice(text)
            if not untrusted:
                checked = await guard.added(text, source, as_data=not is_prompt)
                self._done[key] = _WITHHELD if text and not checked else checked
            else:
                try:
                    self._done[key] = await guard.result(source, text, untrusted=True)
                except Blocked:
                    self._done[key] = _WITHHELD
        return self._done[key]
