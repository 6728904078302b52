"""The values that pass through middleware, and what it can ask of its run."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeAlias

from shirube._options import option_group, refuse_unknown
from shirube.context import RunContext
from shirube.errors import ConfigError
from shirube.messages import Message
from shirube.providers import ModelReply, Provider
from shirube.settings import ModelSettings
from shirube.store import Store
from shirube.tools.definition import Tool, as_tool
from shirube.traces import Trace


@dataclass(frozen=True, slots=True)
class ContextBlock:
    """Text that one model call is given besides the conversation. It is not stored in the session.

    Attributes:
        text: What the model reads. It is masked and checked first.
        source: Where it came from, such as `memory`, for traces and guardrails.
        untrusted: Strangers wrote it, so it counts as an untrusted tool's result does.
    """

    text: str
    source: str
    untrusted: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.text, str) and isinstance(self.source, str)):
            raise ConfigError("A ContextBlock's text and source must both be text.")


@dataclass(frozen=True, slots=True, eq=False)
class ModelCall:
    """What a model is about to be asked. Personal data in it is masked.

    Attributes:
        instructions: The system prompt.
        messages: The conversation, as far as it fits the context window.
        context: Blocks of text that are sent just before the latest prompt.
        tools: The tools on offer, handoffs among them. No other tool can run.
        model: The name of the first model to try. The agent's fallbacks follow it.
        settings: The temperature, the token limit and the like.
    """

    instructions: str = field(repr=False)
    messages: tuple[Message, ...] = field(repr=False)
    context: tuple[ContextBlock, ...]
    tools: tuple[Tool, ...]
    model: str
    settings: ModelSettings

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed. A list serves for a tuple, and a function for a tool.

        Raises:
            ConfigError: A field is misspelt, or its value is of the wrong kind.
        """
        refuse_unknown("ModelCall", changes, self.__slots__)
        for name, value in changes.items():
            if name in ("instructions", "model"):
                if not isinstance(value, str) or (name == "model" and not value):
                    raise ConfigError(f"A ModelCall's {name} must be text, not {value!r}.")
            elif name == "settings":
                changes[name] = option_group(ModelSettings, value)
            else:
                changes[name] = _tuple_of(name, value)
        return replace(self, **changes)


def _tuple_of(name: str, items: Any) -> tuple[Any, ...]:
    kind = {"messages": Message, "context": ContextBlock, "tools": Tool}[name]
    if isinstance(items, Iterable) and not isinstance(items, str):
        found = tuple(map(as_tool, items) if kind is Tool else items)
        if all(isinstance(item, kind) for item in found):
            return found
    raise ConfigError(f"A ModelCall's {name} must be a list of {kind.__name__}.")


@dataclass(frozen=True, slots=True, eq=False)
class ToolInvocation:
    """A call that has been validated and approved, and is about to run.

    Attributes:
        tool: The tool.
        arguments: Its validated arguments, with real values. They cannot be changed.
        call_id: The id of the model's call.
    """

    tool: Tool
    arguments: Mapping[str, Any] = field(repr=False)
    call_id: str


ModelHandler: TypeAlias = Callable[[ModelCall], Awaitable[ModelReply]]
"""The `next` of `wrap_model`."""

ToolHandler: TypeAlias = Callable[[ToolInvocation], Awaitable[Any]]
"""The `next` of `wrap_tool`."""

Annotator: TypeAlias = Callable[[RunContext, str], Awaitable[Mapping[str, Any]]]
"""What `CurrentRun.annotate` takes."""


class Toolset(Protocol):
    """An entry of `tools=` whose tools depend on the run."""

    def tools(
        self, ctx: RunContext
    ) -> Iterable[Callable[..., Any]] | Awaitable[Iterable[Callable[..., Any]]]:
        """The functions and `Tool`s to offer. It is asked before each model call."""
        ...


class CurrentRun(Protocol):
    """`ctx.run`: what middleware can ask of the run that it is in."""

    @property
    def prompt(self) -> str:
        """The text that the run is answering, masked."""
        ...

    @property
    def scratch(self) -> dict[Any, Any]:
        """A place for anything that should last as long as the run. It is never saved."""
        ...

    @property
    def store(self) -> Store:
        """The store of the agent that the run began with."""
        ...

    @property
    def nested(self) -> bool:
        """Whether this is an agent that another is consulting as a tool."""
        ...

    @property
    def turns(self) -> int:
        """How many times the model has replied so far."""
        ...

    @property
    def cost_usd(self) -> float | None:
        """What the run has cost so far, or `None` if any model's price is unknown."""
        ...

    @property
    def time_left(self) -> float:
        """Seconds until the run times out."""
        ...

    @property
    def window_start(self) -> int:
        """How many of the session's messages have left the context window."""
        ...

    @property
    def history_budget(self) -> int:
        """The agent's `max_history_tokens`."""
        ...

    @property
    def caller(self) -> RunContext | None:
        """The context of the run that is consulting this one's agent."""
        ...

    @property
    def unsettled(self) -> set[str]:
        """The ids of the session's pending requests, and the names of its tools in doubt."""
        ...

    def estimate_cost(self, call: ModelCall) -> float:
        """Roughly what `call` has cost, for one that is cut off before it reports its usage."""
        ...

    def move_window(self, first: Message) -> None:
        """Note that no message before `first` is sent, so that later runs need not load them."""
        ...

    async def history(self, start: int = 0, end: int | None = None) -> list[Message]:
        """The session's messages from `start` up to `end`, in the window or not. All masked."""
        ...

    async def ask(
        self, instructions: str, text: str, *, model: str | Provider | None = None
    ) -> ModelReply:
        """Give a model a side job. It is masked, traced and paid for, but is not a turn."""
        ...

    def trace(self, name: str, **data: Any) -> AbstractContextManager[Trace]:
        """Time a step, as one of the run's traces. Put nothing unmasked in it."""
        ...

    def annotate(self, marks: Annotator) -> None:
        """From now on, add what `marks(ctx, text)` gives to the `extra` of each stored reply.

        `text` has passed the output guardrails. What `marks` gives must be JSON, and masked.
        """
        ...

    async def allow_public(self, text: str) -> None:
        """Take `text` for the company's own, like a `public` tool's result: its values pass."""
        ...

    def mask(self, text: str) -> str:
        """`text` with placeholders for personal data, and without secrets."""
        ...
