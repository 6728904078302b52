"""OpenAI's Chat Completions, for voice stacks and chat apps. The agent is the one model.

The client sends all its messages each time, and only the last is read. The rest of the history is
that of the conversation which `X-Conversation-Id` names.
"""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

from pydantic import BaseModel, Field
from starlette.responses import Response
from typing_extensions import TypedDict

from shirube.messages import Content
from shirube.serve import conversation_access as access
from shirube.serve import inputs, replies
from shirube.serve.encoding import Encoder
from shirube.serve.event_stream import EventStream
from shirube.serve.exchanges import Exchange, ExchangeResult
from shirube.serve.limiter import outcome_of
from shirube.serve.problems import Problem, problem_for
from shirube.serve.scope import CallerScope

CONVERSATION_HEADER = "X-Conversation-Id"

_FINISH_REASONS = {
    "stop": "stop",
    "stopped": "stop",
    "length": "length",
    "blocked": "content_filter",
}


class ChatImage(BaseModel):
    """`url` must be a `data:` URL."""

    url: str


class ChatFile(BaseModel):
    """`file_data` must be a `data:` URL."""

    file_data: str = ""


class ChatPart(BaseModel):
    """A part of a message: `text`, `image_url` or `file`."""

    type: str
    text: str = ""
    image_url: ChatImage | None = None
    file: ChatFile | None = None

    def for_prompt(self) -> str | dict[str, str]:
        if self.type == "text":
            return self.text
        if self.image_url:
            return inputs.file_in_url(self.image_url.url)
        if self.file:
            return inputs.file_in_url(self.file.file_data)
        raise Problem("invalid_request", "A message takes text, images and files.")


class ChatMessage(BaseModel):
    """One of the client's messages."""

    role: str
    content: str | list[ChatPart] | None = None


class StreamOptions(BaseModel):
    """With `include_usage`, the last chunk has `usage` and no choices."""

    include_usage: bool | None = None


class CompletionBody(BaseModel):
    """Other fields, such as `model`, `tools` and `temperature`, are the agent's to set."""

    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None

    def prompt(self) -> Content:
        # Voice stacks put instructions for the coming exchange after the user's words.
        said = [it for it in self.messages if it.role not in ("system", "developer")]
        if not said or said[-1].role != "user":
            raise Problem("invalid_request", "messages: The last must be the user's.")
        content = said[-1].content or ""
        if isinstance(content, str):
            return inputs.prompt_of([content])
        return inputs.prompt_of([part.for_prompt() for part in content])


class CompletionMessage(TypedDict):
    """All that the agent said. Its tool calls are its own, and are left out."""

    role: Literal["assistant"]
    content: str


class CompletionChoice(TypedDict):
    """The only choice."""

    index: int
    message: CompletionMessage
    finish_reason: Literal["stop", "length", "content_filter"]


class CompletionExtras(TypedDict):
    """What OpenAI's format has no place for."""

    conversation_id: str
    status: replies.Status
    citations: list[replies.Citation]
    pending: list[replies.PendingRequest]


class Completion(TypedDict):
    """A chat completion."""

    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[CompletionChoice]
    usage: dict[str, Any]
    shirube: CompletionExtras


class Model(TypedDict):
    """The agent, as a model."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelList(TypedDict):
    """A list of one."""

    object: Literal["list"]
    data: list[Model]


async def list_models(scope: CallerScope, query: inputs.EmptyQuery) -> ModelList:
    """List the caller's agent as the only model, for clients of OpenAI's API."""
    model: Model = {"id": scope.spec.name, "object": "model", "created": 0, "owned_by": "shirube"}
    return {"object": "list", "data": [model]}


async def chat_completion(scope: CallerScope, body: CompletionBody) -> Response:
    """Answer the last message in OpenAI's format, whole or, with `stream`, as server-sent events.

    `X-Conversation-Id` names the conversation. Without it this is a new one, which the reply's
    header of that name gives. A stream ends in an error if text that it has sent is taken back.
    """
    prompt, key = body.prompt(), inputs.message_id_from_key(scope.request)
    chat = access.own(scope, _conversation_id(scope, key))
    exchange = await Exchange.send(scope, chat, prompt, key)
    headers = {CONVERSATION_HEADER: chat.id}
    head = {
        "id": f"chatcmpl-{os.urandom(12).hex()}",
        "created": int(time.time()),
        "model": scope.spec.name,
    }
    if body.stream:
        stream = EventStream(
            lambda why: {"error": why.to_json()}, named=False, headers=headers, last="[DONE]"
        )
        chunks = _ChunkWriter(
            lambda fields: stream.emit({**head, "object": "chat.completion.chunk", **fields}),
            with_usage=bool(body.stream_options and body.stream_options.include_usage),
        )
        return stream.following(scope.limiter.start_relay(chunks.write(exchange, chat.id)))

    text = _Text()
    try:
        task = scope.limiter.start_relay(exchange.relay(text))
        ending = await outcome_of(task, scope.request.receive)
    except Exception as error:
        # OpenAI's clients would send the message again by themselves, and its tools may have run.
        problem = problem_for(error)
        problem.headers |= headers | {"X-Should-Retry": "false"}
        raise problem from None
    message = {"role": "assistant", "content": "".join(text.pieces)}
    completion = {
        **head,
        "object": "chat.completion",
        "choices": [
            {"index": 0, "message": message, "finish_reason": _FINISH_REASONS[ending.reason]}
        ],
        "usage": _usage(ending.usage),
        "shirube": text.extras(ending, chat.id),
    }
    return Response(
        json.dumps(completion), 200, headers | {"Cache-Control": "no-store"}, "application/json"
    )


def _conversation_id(scope: CallerScope, key: str | None) -> str:
    if given := scope.request.headers.get(CONVERSATION_HEADER):
        return given
    # A retry must find the conversation that its first try began.
    unique = scope.caller.run_id(scope.spec.name, key) if key else os.urandom(16).hex()
    return f"chat_{unique.removeprefix('run_')}"


class _Text(Encoder):
    """Joins an exchange's replies into one text, with a blank line between them."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._kept = 0  # How many pieces belong to replies that are whole.
        self._citations: list[replies.Citation] = []

    def text(self, delta: str) -> None:
        begins_another = self._kept and self._kept == len(self.pieces)
        self.pieces.append(f"\n\n{delta}" if begins_another else delta)

    def reset_text(self) -> None:
        del self.pieces[self._kept :]

    def end_reply(self) -> None:
        self._kept = len(self.pieces)

    def cite(self, citations: Sequence[replies.Citation]) -> None:
        self._citations += citations

    def extras(self, ending: ExchangeResult, conversation_id: str) -> CompletionExtras:
        return {
            "conversation_id": conversation_id,
            "status": ending.status,
            "citations": self._citations,
            "pending": [cast(replies.PendingRequest, it.to_dict()) for it in ending.pending],
        }


class _ChunkWriter(_Text):
    """Sends that text as it comes."""

    def __init__(self, emit: Callable[[dict[str, Any]], None], *, with_usage: bool) -> None:
        super().__init__()
        self._emit, self._with_usage = emit, with_usage

    async def write(self, exchange: Exchange, conversation_id: str) -> None:
        self._emit(_choice({"role": "assistant", "content": ""}))
        ending = await exchange.relay(self)
        extras = self.extras(ending, conversation_id)
        self._emit(_choice({}, _FINISH_REASONS[ending.reason]) | {"shirube": extras})
        if self._with_usage:
            self._emit({"choices": [], "usage": _usage(ending.usage)})

    def text(self, delta: str) -> None:
        super().text(delta)
        self._emit(_choice({"content": self.pieces[-1]}))

    def reset_text(self) -> None:
        raise Problem("text_reset")


def _choice(delta: dict[str, str], finish_reason: str | None = None) -> dict[str, Any]:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _usage(usage: Counter[str]) -> dict[str, Any]:
    return {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["total_tokens"],
        "prompt_tokens_details": {"cached_tokens": usage["cache_read_tokens"]},
        "completion_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
    }
