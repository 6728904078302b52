"""Builds an agent a keyword at a time. It only collects: `Agent` does all the checking."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from shirube.results import OutputT

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from shirube.agent.core import Agent
    from shirube.middleware import Toolset

T = TypeVar("T")


class _Setter(Generic[T]):
    """The builder's method for the keyword that it is assigned to."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._keyword = name

    def __get__(self, builder: "B", owner: type) -> "Callable[[T], B]":
        return lambda value: builder._with(self._keyword, value)


class AgentBuilder(Generic[OutputT]):
    """Has a method for each keyword of `Agent`, which sets it and returns the builder."""

    def __init__(self, make: Callable[..., "Agent[Any]"]) -> None:
        self._make = make
        self._keywords: dict[str, Any] = {}

    name = _Setter[str]()
    instructions = _Setter[Any]()
    description = _Setter[str]()
    model = _Setter[str | None]()
    api_key = _Setter[Any]()
    base_url = _Setter[str | None]()
    provider = _Setter[Any]()
    fallback = _Setter[Any]()
    model_router = _Setter[Any]()
    handoffs = _Setter[Sequence[Any]]()
    max_handoffs = _Setter[int]()
    output_retries = _Setter[int]()
    tool_retries = _Setter[int]()
    store = _Setter[Any]()
    session = _Setter[Any]()
    security = _Setter[Any]()
    input_guardrails = _Setter[Sequence[Any]]()
    output_guardrails = _Setter[Sequence[Any]]()
    tool_guardrails = _Setter[Sequence[Any]]()
    max_turns = _Setter[int]()
    on_max_turns = _Setter[str]()
    escalation = _Setter[bool]()
    escalation_timeout = _Setter[float]()
    timeout = _Setter[float | None]()
    retry = _Setter[Any]()
    temperature = _Setter[float | None]()
    max_tokens = _Setter[int | None]()
    reasoning_effort = _Setter[str | None]()
    settings = _Setter[Any]()
    max_cost_usd = _Setter[float | None]()
    max_history_tokens = _Setter[int]()
    approval_ttl = _Setter[float]()
    tracing = _Setter[Any]()
    plugins = _Setter[Sequence[object]]()
    middleware = _Setter[Sequence[object]]()
    features = _Setter[Any]()

    def memory(self, memory: Any = True) -> Self:
        """Set `memory=`."""
        return self._with("memory", memory)

    def graph(self, graph: Any = True) -> Self:
        """Set `graph=`."""
        return self._with("graph", graph)

    def knowledge(self, knowledge: Any) -> Self:
        """Set `knowledge=`."""
        return self._with("knowledge", knowledge)

    def mcp(self, mcp: Any = True) -> Self:
        """Set `mcp=`."""
        return self._with("mcp", mcp)

    def output(self, output: "TypeForm[T]") -> "AgentBuilder[T]":
        """Set `output=`."""
        return self._with("output", output)  # type: ignore[return-value]

    def tools(self, tools: Sequence["Callable[..., Any] | Toolset"]) -> Self:
        """Add tools."""
        return self._with("tools", [*self._keywords.get("tools", ()), *tools])

    def tool(self, tool: Callable[..., Any]) -> Self:
        """Add one tool."""
        return self.tools([tool])

    def use(self, plugin: object) -> Self:
        """Add one plugin."""
        return self._with("plugins", [*self._keywords.get("plugins", ()), plugin])

    def feature(self, key: str, value: Any = True) -> Self:
        """Add one entry to `features`."""
        return self._with("features", {**self._keywords.get("features", {}), key: value})

    def build(self) -> "Agent[OutputT]":
        """The agent. Raises `ConfigError` if an option is missing or impossible."""
        return self._make(**self._keywords)

    def _with(self, keyword: str, value: Any) -> Self:
        self._keywords[keyword] = value
        return self


B = TypeVar("B", bound=AgentBuilder[Any])
