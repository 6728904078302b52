"""What the loop asks of a model, and what it gets back, in no vendor's terms."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from shirube.messages import Message, ToolCall
from shirube.settings import ModelSettings
from shirube.usage import Usage

_NO_SETTINGS = ModelSettings()


@dataclass(frozen=True, slots=True, eq=False)
class Schema:
    """A tool's declaration, or the shape of a structured answer.

    Attributes:
        name: Legal for every vendor.
        description: What the model is told about it.
        parameters: JSON Schema with an object at its root. Never modify it.
    """

    name: str
    description: str
    parameters: Mapping[str, Any]
    # Each wire format keeps its own rendering here, so that it is built once.
    _memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One model call.

    Attributes:
        model: The model's name.
        instructions: The system prompt. It may be empty.
        messages: The conversation. Each call is followed at once by its result, in call order.
        tools: The tools to declare.
        allow_tools: False when the tools stay declared but none may be called.
        output: The shape that the answer must have.
        temperature: Left out when `None`, as are `max_tokens` and `reasoning_effort`.
        idle_timeout: The longest silence, in seconds, that a stream may keep.
        settings: The call's other settings. Its temperature, token limit and effort fill in
            those that are `None` above.
        thinking_timeout: The longest silence before a stream's first text, if not `idle_timeout`.
    """

    model: str
    instructions: str
    messages: Sequence[Message]
    tools: Sequence[Schema] = ()
    allow_tools: bool = True
    output: Schema | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    idle_timeout: float = 60
    settings: ModelSettings = _NO_SETTINGS
    thinking_timeout: float | None = None

    def __post_init__(self) -> None:
        if self.settings is not _NO_SETTINGS:
            for name in ("temperature", "max_tokens", "reasoning_effort"):
                if getattr(self, name) is None:
                    object.__setattr__(self, name, getattr(self.settings, name))


@dataclass(frozen=True, slots=True)
class ModelReply:
    """A model's whole reply.

    Attributes:
        text: What it said. For a refusal, why it refused.
        tool_calls: What it wants run. Each has an id.
        finish: `length` if the token limit cut it off, and `pause` if it wants to be sent back
            as it is so that the model can go on.
        usage: The tokens used.
        model: The name that the vendor reports, if any.
        state: Opaque JSON, such as signed reasoning. It comes back to the provider as
            `message.extra["state"]`. It never holds `text` or a call's arguments, which
            guardrails may yet change.
        notes: How the request was adapted to this model, for the trace.
        id: The vendor's id for the reply.
        cost_usd: What the server says that it charged, if it says.
        cache_write_1h_tokens: The part of the cache writes that Claude keeps for an hour, and
            bills at a higher rate.
    """

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish: Literal["stop", "length", "refusal", "pause"] = "stop"
    usage: Usage = field(default_factory=Usage)
    model: str | None = None
    state: Mapping[str, Any] | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    id: str | None = None
    cost_usd: float | None = None
    cache_write_1h_tokens: int = 0


class Provider(Protocol):
    """A way to reach models. It makes one attempt a call, and raises `ModelError` if that fails.

    These attributes are optional:

    - `model`: the model to use when the agent names none.
    - `vendor`: whose models these are, such as `openai`, for prices and traces.
    - `catalog`: models for the keys `classifier`, `simple`, `moderate`, `complex` and `reasoning`.
    - `secrets`: keys that must never appear in an answer, a trace or an error.
    - `like` and `price`: the known model that it is, and its rates, as for `OpenAIProvider`.
    """

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the whole reply."""
        ...

    def stream(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        """Yield each piece of text as it comes, and last the whole reply."""
        ...
