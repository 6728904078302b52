"""From an agent's keywords to its spec. Every mistake that can be seen at build is raised here."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from shirube._options import check_number, option_group, refuse_unknown
from shirube.agent.options import AgentOptions, Instructions
from shirube.errors import ConfigError
from shirube.guardrails.runner import GuardrailConfig
from shirube.model.chain import FallbackChain
from shirube.model.cost import Charge, price
from shirube.model.output import Output
from shirube.model.retry import Retry
from shirube.model.targets import fallback_target, primary_target
from shirube.runtime.consulting import involved
from shirube.runtime.handoffs import reachable
from shirube.runtime.plugins import collect_hooks
from shirube.runtime.spec import AgentSpec
from shirube.runtime.toolsets import INHERITED, Toolset, transfer_name
from shirube.store.store import resolve_store
from shirube.tools import Tool
from shirube.tools.definition import as_tool
from shirube.tracing import Tracing
from shirube.usage import Usage

if TYPE_CHECKING:
    from shirube.routing import ModelRouter

_KEYWORDS = ("name", "instructions", "output", *AgentOptions.__annotations__)
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# Each number's default, and the bounds that `check_number` holds it to.
_NUMBERS: dict[str, tuple[float | None, dict[str, Any]]] = {
    "max_turns": (10, {"least": 1, "whole": True}),
    "max_handoffs": (4, {"whole": True}),
    "tool_retries": (2, {"whole": True}),
    "output_retries": (2, {"whole": True}),
    "max_history_tokens": (64_000, {"whole": True}),
    "approval_ttl": (7 * 24 * 3600, {"above": True}),
    "timeout": (300, {"above": True}),
    "temperature": (None, {}),
    "max_tokens": (None, {"least": 1, "whole": True}),
    "max_cost_usd": (None, {"above": True}),
}


def resolve(name: str, instructions: Instructions, output: Any, options: AgentOptions) -> AgentSpec:
    refuse_unknown("Agent", options, _KEYWORDS)
    if not isinstance(name, str) or not name.strip():
        raise ConfigError("An agent needs a name, such as Agent(name='support', ...).")
    if not (isinstance(instructions, str) or callable(instructions)):
        raise ConfigError("instructions must be text, or a function of the RunContext.")
    numbers = _numbers(options)
    effort = options.get("reasoning_effort")
    if effort is not None and effort not in _EFFORTS:
        raise ConfigError(f"reasoning_effort is one of {', '.join(_EFFORTS)}, not {effort!r}.")
    features = options.get("features") or {}
    if not isinstance(features, Mapping):
        raise ConfigError("features must be a dict.")
    handoffs = _handoffs(name, options)
    tools = _tools(options, handoffs)
    models, router = _models(options)
    store = resolve_store(options.get("store"))
    memory = _memory(options, store)
    tracing = options.get("tracing")
    tracing = Tracing(tracing) if isinstance(tracing, bool) else option_group(Tracing, tracing)
    specialists_keys = {key: None for each in handoffs.values() for key in each.rails.keys}

    spec = AgentSpec(
        name=name,
        description=options.get("description", ""),
        instructions=instructions,
        models=models,
        router=router,
        reasoning_effort=effort,
        tools=tools,
        toolset=_toolset(options),
        handoffs=handoffs,
        rails=GuardrailConfig(
            options.get("security", True),
            options.get("input_guardrails", ()),
            options.get("output_guardrails", ()),
            options.get("tool_guardrails", ()),
            [*models.secrets, *getattr(memory, "secrets", ()), *specialists_keys],
        ),
        features=MappingProxyType(dict(features)),
        output=None if output is None else Output(output),
        store=store,
        session=_session(options),
        memory=memory,
        graph=None,
        tracing=tracing,
        hooks=collect_hooks(_listed(options, "plugins")),
        **numbers,
    )
    if handoffs:
        _check_names(spec)
    if spec.max_cost_usd is not None:
        _check_prices(spec)
    if graph := options.get("graph"):  # Last, so that a failed build attaches nothing.
        from shirube.graph.attach import attach

        listener = tracing.on_event if tracing.enabled else None
        spec = replace(spec, graph=attach(graph, store, models, listener))
    return spec


def _numbers(options: Mapping[str, Any]) -> dict[str, Any]:
    numbers = {name: options.get(name, default) for name, (default, _) in _NUMBERS.items()}
    for name in options.keys() & _NUMBERS.keys():
        default, bounds = _NUMBERS[name]
        if numbers[name] is not None or not (default is None or name == "timeout"):
            check_number(name, numbers[name], **bounds)
    if (numbers["temperature"] or 0) > 2:
        raise ConfigError(f"temperature must be from 0 to 2, not {numbers['temperature']}.")
    return numbers


def _listed(options: Mapping[str, Any], key: str) -> list[Any]:
    value = options.get(key) or ()
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        raise ConfigError(f"{key}= takes a list. Write {key}=[...].")
    return list(value)


def _models(options: AgentOptions) -> "tuple[FallbackChain, ModelRouter | None]":
    model, fallback = options.get("model"), options.get("fallback") or ()
    primary = primary_target(
        model, options.get("provider"), options.get("api_key"), options.get("base_url")
    )
    router = None
    if primary.model is None or options.get("model_router") is not None:
        from shirube.routing.router import ModelRouter, complete_catalog

        router = option_group(ModelRouter, options.get("model_router"))
        # A catalog that the user wrote outranks a provider's default model, but not `model=`.
        if primary.model is None or (model is None and router.catalog):
            primary = replace(
                primary, model=None, catalog=complete_catalog(router, primary.catalog)
            )
        else:
            router = None
    spares = fallback if isinstance(fallback, list | tuple) else [fallback]
    targets = [primary, *(fallback_target(spare, primary) for spare in spares)]
    return FallbackChain(targets, option_group(Retry, options.get("retry"))), router


def _handoffs(name: str, options: AgentOptions) -> dict[str, AgentSpec]:
    handoffs: dict[str, AgentSpec] = {}
    for agent in _listed(options, "handoffs"):
        spec = getattr(agent, "_spec", None)
        if not isinstance(spec, AgentSpec):
            raise ConfigError(f"handoffs= takes agents, not {agent!r}.")
        tool_name = transfer_name(spec.name)
        rival = handoffs[tool_name].name if tool_name in handoffs else name
        if transfer_name(rival) == tool_name:
            raise ConfigError(
                f"The agents {rival!r} and {spec.name!r} would both be reached by {tool_name}. "
                "Rename one."
            )
        handoffs[tool_name] = spec
    return handoffs


def _tools(options: AgentOptions, handoffs: Mapping[str, AgentSpec]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for tool in map(as_tool, _listed(options, "tools")):
        if tool.name in tools or tool.name in handoffs:
            raise ConfigError(f"Two tools are named {tool.name!r}. Rename one with tool(name=...).")
        tools[tool.name] = tool
    return tools


def _toolset(options: AgentOptions) -> Toolset | None:
    choice = options.get("mcp", True)
    if isinstance(choice, bool):
        return INHERITED if choice else None
    from shirube.mcp.selection import toolset_for

    return toolset_for(choice)


def _session(options: AgentOptions) -> Any:
    if options.get("session") is None:
        return None
    from shirube.sessions.binding import Binding

    return Binding(options["session"])


def _memory(options: AgentOptions, store: Any) -> Any:
    if options.get("memory") in (None, False):
        return None
    from shirube.memory.recall import resolve_memory

    return resolve_memory(options["memory"], store)


def _check_names(spec: AgentSpec) -> None:
    """A stored approval knows its agent only by name."""
    routes: dict[str, str] = {}
    for path in reachable(spec):
        route = " -> ".join(agent.name for agent in path)
        if (other := routes.setdefault(path[-1].name, route)) != route:
            raise ConfigError(
                f"Two different agents are named {path[-1].name!r}: {other}, and {route}. "
                "Rename one, or hand off to the same object in both places."
            )


def _check_prices(spec: AgentSpec) -> None:
    for target in (target for agent in involved(spec) for target in agent.models.targets):
        for model in [target.model] if target.model else (target.catalog or {}).values():
            if price(Charge(target.vendor, model, Usage())) is None:
                raise ConfigError(
                    f"max_cost_usd cannot be enforced, because the price of {model!r} is unknown. "
                    "Use another model, upgrade genai-prices, or limit the run with max_turns."
                )
