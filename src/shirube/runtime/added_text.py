"""Masks and checks the text that middleware has put in a model call."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from shirube.guardrails.history import renamed, text_of, with_text
from shirube.guardrails.injection import find_attempt
from shirube.guardrails.runner import Blocked, GuardrailRunner
from shirube.history import paired
from shirube.messages import Content, Message
from shirube.middleware.types import ContextBlock
from shirube.traces import Verdict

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
                self._done[key] = self._screened(guard.mask(text), source, not is_prompt)
            else:
                try:
                    self._done[key] = await guard.result(source, text, untrusted=True)
                except Blocked:
                    self._done[key] = _WITHHELD
        return self._done[key]

    def _screened(self, text: str, source: str, as_data: bool) -> str:
        """`text` without the lines that try to instruct the model. One bad note spoils no other."""
        if not self._guard.rails.security.prompt_injection:
            return text
        if not (attempt := find_attempt(text, in_tool_result=as_data)):
            return text
        reason = f"Part of the text from {source} was withheld. It holds {attempt.reason}."
        self._guard.report(Verdict("prompt_injection", "tool", "redact", reason, tool=source))
        lines = text.split("\n")
        rest = "\n".join(line for line in lines if not find_attempt(line, in_tool_result=as_data))
        return _WITHHELD if not rest or find_attempt(rest, in_tool_result=as_data) else rest
