"""A provider that matches words, for trying a whole product before there is a key."""

import asyncio
import json
import re
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shirube._options import check_number
from shirube.citations import SEARCH_TOOL
from shirube.history import NOTICE
from shirube.messages import Message, ToolCall
from shirube.providers import ModelReply, ModelRequest, Schema
from shirube.search.words import split_names, terms

_ESCALATION_TOOL = "transfer_to_human"
_ASKS_FOR_PERSON = re.compile(r"\b(?:an?|real) (?:person|human)\b|\b(?:talk|speak) (?:to|with)\b")
_ABOUT_USER = re.compile(r"\b(?:I(?:'m| am| live| prefer| like)|my name is)\b[^?]*$", re.IGNORECASE)
_PASSAGE = re.compile(r"^(\[\d+\]) (.*)\n((?s:.*?))(?=\n\n\[\d+\] |\Z)", re.MULTILINE)
_NOTE = re.compile(r"^\[[\d-]+\] User: (.*)", re.MULTILINE)
# A quotation, a placeholder for personal data, or a word that holds a digit.
_VALUE = re.compile(r'"([^"]+)"|(\[[A-Z]+_\w+\])|((?<![\w-])(?=[\w-]*\d)\w(?:[\w.-]*\w)?)')
_PROPER_NAME = re.compile(r"(?<=[\w,] )[A-Z][a-z]+(?: [A-Z][a-z]+)*")
_WAITING = {
    "awaiting confirmation": "Please confirm, and I will go ahead.",
    "awaiting approval": "I have asked our team to approve it, and will tell you here.",
}
_COURTESIES = (
    (r"(hi|hello|hey)\W*$", "Hello! What can I do for you?"),
    (r"(ok\W+)?thank(s| you)\b", "You are welcome."),
)
_NO_MATCH = (
    "I found nothing for that. I am a stand-in for a model, and only match your words to the "
    "documents, the tools and what you have told me."
)


class KeywordProvider:
    """Stands in for a model, so that an agent can be tried by hand with no key or download.

    It calls the tool, quotes and cites the passage, or repeats the remark of the user's that
    shares most words with their message. It reads no instructions, knows only English and is no
    guide to what a model would do. For tests, use `ScriptedProvider`.

    Args:
        delay: Seconds between the words of a stream.
    """

    model = "keywords"
    price: Mapping[str, float] = {"input": 0, "output": 0}

    def __init__(self, *, delay: float = 0.04) -> None:
        check_number("delay", delay, least=0)
        self._delay = delay

    async def complete(self, request: ModelRequest) -> ModelReply:
        last = request.messages[-1]
        reply = _report(last.text) if last.role == "tool" else _answer(request)
        if isinstance(reply, ToolCall):
            return ModelReply(tool_calls=(reply,), model=self.model)
        return ModelReply(reply, model=self.model)

    async def stream(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        reply = await self.complete(request)
        for word in re.findall(r"\s*\S+", reply.text):
            await asyncio.sleep(self._delay)
            yield word
        yield reply


class _Match(NamedTuple):
    score: float
    reply: str | ToolCall


def _answer(request: ModelRequest) -> str | ToolCall:
    said = [m for m in request.messages if m.role == "user" and not m.text.startswith(NOTICE)]
    if not said:
        return _NO_MATCH
    *earlier, latest = said
    prompt = latest.text
    tools = {tool.name: tool for tool in request.tools if request.allow_tools}
    tools.pop(SEARCH_TOOL, None)  # The passages that it would find have been given already.
    if tools.pop(_ESCALATION_TOOL, None) and _ASKS_FOR_PERSON.search(prompt.lower()):
        return _call(_ESCALATION_TOOL, {"reason": prompt})
    words = set(terms(prompt))
    matches = [
        *(match for tool in tools.values() if (match := _match_tool(tool, prompt, words))),
        *_match_remarks(earlier, words),
        *_match_passages(earlier, words),
    ]
    best = max(matches, key=lambda match: match.score, default=_Match(0, _NO_MATCH))
    if _ABOUT_USER.search(prompt) and best.score < 2:
        return "Thank you, I have noted that."
    if best.score:
        return best.reply
    return next((reply for form, reply in _COURTESIES if re.match(form, prompt.lower())), _NO_MATCH)


def _match_tool(tool: Schema, prompt: str, words: set[str]) -> _Match | None:
    """A tool is called only if the prompt has a word of its name, and a value for each need."""
    named = set(terms(split_names(tool.name)))
    arguments = _arguments(tool.parameters, prompt)
    if not words & named or arguments is None:
        return None
    shared = words & (named | set(terms(tool.description)))
    return _Match(len(shared) + len(arguments), _call(tool.name, arguments))


def _arguments(parameters: Mapping[str, Any], prompt: str) -> dict[str, Any] | None:
    """Required parameters take the prompt's values in order. `None` if there are too few."""
    values = ["".join(groups) for groups in _VALUE.findall(prompt)] + _PROPER_NAME.findall(prompt)
    arguments = {}
    for name in parameters.get("required", ()):
        kind = parameters.get("properties", {}).get(name, {}).get("type")
        is_number = kind in ("integer", "number")
        fitting = (v for v in values if not is_number or re.fullmatch(r"\d+(\.\d+)?", v))
        if (value := next(fitting, None)) is None:
            return None
        values.remove(value)
        arguments[name] = value
    return arguments


def _match_remarks(earlier: Sequence[Message], words: set[str]) -> Iterator[_Match]:
    """What the user said of themselves, here or as memory recalls it. The latest comes first."""
    for message in reversed(earlier):
        remarks = _NOTE.findall(message.text) if _is_context(message) else [message.text]
        for remark in filter(_ABOUT_USER.search, reversed(remarks)):
            yield _Match(len(words & set(terms(remark))), f"You told me: “{remark}”")


def _match_passages(earlier: Sequence[Message], words: set[str]) -> Iterator[_Match]:
    for message in filter(_is_context, earlier):
        for marker, heading, text in _PASSAGE.findall(message.text):
            shared = words & set(terms(f"{heading} {text}"))
            text = text.strip()
            cited = f"{text[:-1]} {marker}." if text.endswith(".") else f"{text}\n\n{marker}"
            yield _Match(len(shared), cited)


def _is_context(message: Message) -> bool:
    """Memory's notes and the passages come in a message that was never stored."""
    return message.created_at is None


def _call(name: str, arguments: Mapping[str, Any]) -> ToolCall:
    return ToolCall(f"call_{uuid.uuid4().hex}", name, json.dumps(arguments))


def _report(result: str) -> str:
    try:
        value = json.loads(result)
    except ValueError:
        return result
    match value:
        case {"status": str(status)} if status in _WAITING:
            return _WAITING[status]
        case {"error": error}:
            return f"I could not do that. {error}"
        case dict() if value:
            return "\n".join(f"- **{name}**: {_inline(each)}" for name, each in value.items())
        case [_, *_]:
            return "\n".join(f"- {_inline(each)}" for each in value)
    return _inline(value) or "There are none."


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_inline(each)}" for name, each in value.items())
    return ", ".join(map(_inline, value)) if isinstance(value, list) else str(value)
