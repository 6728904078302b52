"""One reply from a local model. The engine stops generating as soon as its stream is dropped."""

import itertools
import os
import re
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from shirube._concurrency import off_loop
from shirube._options import import_extra
from shirube.errors import ModelError
from shirube.messages import Message
from shirube.providers import fitting, history, schemas
from shirube.providers.encoding import dumps
from shirube.providers.local_loading import runner_for
from shirube.providers.protocol import ModelReply, ModelRequest
from shirube.providers.reasoning_tags import AnswerFilter, without_reasoning
from shirube.providers.wire import read_calls
from shirube.usage import Usage

DEFAULT_MAX_TOKENS = 1024
# The engine streams the markup that opens a call as if it were text.
_CALL_MARKS = ("<tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "<｜tool▁call", "<|tool_call")
_MAY_OPEN_A_CALL = re.compile(r"[<\[]")
# An engine refuses a request while another thread hands it one. A forked child gets its own lock.
_sending: dict[int, threading.Lock] = {}


async def generate(request: ModelRequest) -> AsyncIterator[str | ModelReply]:
    """Yield each piece of text as it comes, and last the whole reply."""
    asked: list[str] = []
    choice = fitting.fit_tool_choice(request, asked)
    tools = () if choice == "none" else request.tools
    if tools and choice:
        demand = Message("user", fitting.demand_call(request, choice, asked))
        request = replace(request, messages=[*request.messages, demand])
    fitting.leave_out(request, asked, "seed", "parallel_tool_calls", "cache_ttl", "extra_body")
    attempts = [replace(request, tools=tools)]
    if tools and request.output:
        # A grammar leaves no way to call a tool. So the model first gets that chance, unheard.
        attempts = [replace(request, output=None), replace(request, tools=())]
    usage = Usage()
    for attempt in attempts:
        heard, notes = attempt is attempts[-1], [*asked, *_notes(attempt)]
        draft = _Draft(attempt)
        chunks: Iterator[Any] | None = None
        try:
            chunks = await off_loop(_start, attempt, notes)
            while (chunk := await off_loop(next, chunks, None)) is not None:
                if (text := draft.add(chunk)) and heard:
                    yield text
        except (ValueError, RuntimeError) as error:
            raise _failure(error, request) from None
        finally:
            chunks = None  # A traceback may keep this frame, but must not keep the engine busy.
        if (text := draft.rest()) and heard:
            yield text
        reply = draft.reply()
        usage += reply.usage
        if heard or reply.tool_calls:
            text = reply.text if heard else ""
            yield replace(reply, text=text, usage=usage, model=request.model, notes=tuple(notes))
            return


class _Draft:
    """A reply as it comes. Text that may be the opening of a call, or of a stop, is held back."""

    def __init__(self, request: ModelRequest) -> None:
        self._instructions = request.instructions
        self._answer = AnswerFilter(request.instructions)
        self._may_call = bool(request.tools)
        self._stops, self._stopped = request.settings.stop or (), False
        self._said: list[str] = []
        self._held = ""
        self._calls: list[tuple[str, str, str]] = []
        self._reason: str | None = None
        self._usage = Usage()

    def add(self, chunk: Any) -> str:
        choice = chunk.choices[0]
        self._reason = choice.finish_reason or self._reason
        for call in choice.delta.tool_calls or ():
            self._calls.append((call.id, call.function.name, call.function.arguments))
        if chunk.usage:
            self._usage = Usage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens)
        text = self._held + self._answer.feed(choice.delta.content or "")
        # The engine misses a stop that is a token itself, when it comes inside a longer token.
        if self._stopped:
            return ""
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            text, self._stopped = text[: min(found)], True
        end = _start_of_call(text) if self._may_call else len(text)
        end = max(min(end, len(text) + 1 - max(map(len, self._stops), default=1)), 0)
        text, self._held = text[:end], text[end:]
        self._said.append(text)
        return text

    def rest(self) -> str:
        rest = "" if self._calls else self._held + self._answer.held
        self._said.append(rest)
        return rest

    def reply(self) -> ModelReply:
        if self._reason in (None, "error", "canceled"):
            raise ModelError("The local model stopped before the reply's end.", kind="server")
        text = without_reasoning("".join(self._said), self._instructions)
        calls = read_calls(self._calls)
        cut_off = self._reason == "length" and not self._stopped
        return ModelReply(text, calls, "length" if cut_off else "stop", self._usage)


def _start_of_call(text: str) -> int:
    for found in _MAY_OPEN_A_CALL.finditer(text):
        rest = text[found.start() :]
        if rest.startswith(_CALL_MARKS) or any(mark.startswith(rest) for mark in _CALL_MARKS):
            return found.start()
    return len(text)


def _start(request: ModelRequest, notes: list[str]) -> Iterator[Any]:
    runner, engine = runner_for(request.model), import_extra("mistralrs", "local")
    options: dict[str, Any] = {
        "model": "default",
        "messages": _messages(request),
        "stream": True,
        "temperature": request.temperature,
        "top_p": request.settings.top_p,
        "stop_seqs": list(request.settings.stop or ()) or None,
        "max_tokens": request.max_tokens or DEFAULT_MAX_TOKENS,
    }
    if effort := request.reasoning_effort:
        options["reasoning_effort"] = {"minimal": "low", "max": "xhigh"}.get(effort, effort)
        if options["reasoning_effort"] != effort:
            notes.append(f"reasoning_effort {effort!r} sent as {options['reasoning_effort']!r}")
    if request.tools:
        functions = (
            {"name": t.name, "description": t.description, "parameters": schemas.standard(t)}
            for t in request.tools
        )
        declared = [dumps({"type": "function", "function": f}).decode() for f in functions]
        options |= {"tool_schemas": declared, "tool_choice": engine.ToolChoice.Auto}

    def send(**grammar: str) -> Iterator[Any]:
        asked = engine.ChatCompletionRequest(**options, **grammar)
        with _sending.setdefault(os.getpid(), threading.Lock()):
            chunks: Iterator[Any] = runner.send_chat_completion_request(asked)
        return chunks

    if not request.output or request.settings.strict is False:
        return send()
    schema = schemas.for_openai(request.output, answer=True) or schemas.standard(request.output)
    try:
        chunks = send(grammar=dumps(schema).decode(), grammar_type="json_schema")
        return itertools.chain([next(chunks)], chunks)  # A bad grammar may fail only here.
    except ValueError as error:
        if "grammar" not in str(error):
            raise
    notes.append(schemas.IN_INSTRUCTIONS)
    return send(grammar='{"type":"object"}', grammar_type="json_schema")


def _messages(request: ModelRequest) -> list[dict[str, str]]:
    instructions, messages = history.split_instructions(request)
    if request.output:
        instructions = schemas.with_schema(instructions, request.output)
    system = [_entry(Message("user", instructions)) | {"role": "system"}] if instructions else []
    entries = list(system)
    for entry in map(_entry, history.alternating(messages)):
        if entries and entry["role"] == entries[-1]["role"] == "user":
            entry["content"] = f"{entries.pop()['content']}\n\n{entry['content']}"
        entries.append(entry)
    return entries


def _entry(message: Message) -> dict[str, str]:
    # The engine takes only a role and text, so earlier calls are written out.
    text = history.text_of(message) + "".join(
        f'<tool_call>\n{{"name": "{history.legal_name(call.name)}", '
        f'"arguments": {history.arguments_text(call.arguments)}}}\n</tool_call>'
        for call in message.tool_calls
    )
    role = "user" if message.role == "system" else message.role
    return {"role": role, "content": text.encode(errors="replace").decode()}


def _notes(request: ModelRequest) -> list[str]:
    parts = (part for message in request.messages for part in history.parts_of(message))
    if all(isinstance(part, str) for part in parts):
        return []
    return ["images and PDFs were left out: a local model reads only text"]


def _failure(error: Exception, request: ModelRequest) -> ModelError:
    if "sequence length is greater" in str(error):
        message = f"The prompt is too long for {request.model}. Send less history."
        return ModelError(message, kind="context_overflow")
    return ModelError(f"{request.model} failed: {error}", kind="bad_request")
