"""From an agent's keywords to its spec. Every mistake that can be seen at build is raised here."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from shirube._options import check_number, option_group, refuse_unknown
from shirube.agent.options import AgentOptions
from shirube.errors import ConfigError
from shirube.guardrails.runner import GuardrailConfig
from shirube.middleware.types import Toolset
from shirube.middleware.window import ContextWindow
from shirube.model.chain import FallbackChain
from shirube.model.cost import price
from shirube.model.retry import Retry
from shirube.model.targets import fallback_target, primary_target
from shirube.runtime import middleware
from shirube.runtime.plugins import collect_hooks
from shirube.runtime.spec import AgentSpec, RemoteTools
from shirube.runtime.toolsets import INHERITED, name_clash, transfer_name
from shirube.settings import ModelSettings
from shirube.store.store import Store, resolve_store
from shirube.tools import Tool
from shirube.tools.definition import as_tool
from shirube.tracing import Tracing

if TYPE_CHECKING:
    from shirube.knowledge import Knowledge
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
    "escalation_timeout": (900, {"above": True}),
    "timeout": (300, {"above": True}),
    "temperature": (None, {}),
    "max_tokens": (None, {"least": 1, "whole": True}),
    "max_cost_usd": (None, {"above": True}),
}


_LISTS = ("tools", "handoffs", "plugins", "middleware")
_GUARDRAILS = ("input_guardrails", "output_guardrails", "tool_guardrails")
_MODELS = ("model", "provider", "api_key", "base_url", "fallback", "model_router", "retry")
_DEFAULT_SETTINGS = ModelSettings()


def listed_once(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """`keywords` with lists of their own, which no later change to the caller's can reach."""
    lists = {key: _listed(keywords, key) for key in _LISTS if key in keywords}
    rails = {k: list(v) for k in _GUARDRAILS if isinstance(v := keywords.get(k), Iterable)}
    return {**keywords, **lists, **rails}


def resolve(
    options: Mapping[str, Any], base: AgentSpec | None = None, changed: Collection[str] = ()
) -> AgentSpec:
    """The spec for an agent's keywords. It reuses each part of `base` that is not `changed`."""

    def kept(*names: str) -> AgentSpec | None:
        return None if any(name in changed for name in names) else base

    refuse_unknown("Agent", options, _KEYWORDS)
    name, instructions, output = options["name"], options["instructions"], options.get("output")
    _check_plain_options(options)
    numbers = _numbers(options)
    settings = _settings(options, numbers.pop("temperature"), numbers.pop("max_tokens"))
    handoffs = _handoffs(name, options)
    tools, toolsets = _tools(options, handoffs)
    models, router = (same.models, same.router) if (same := kept(*_MODELS)) else _models(options)
    store = same.store if (same := kept("store")) else resolve_store(options.get("store"))
    if base and base.session and kept("session") and base.store.tenant_name != store.tenant_name:
        raise ConfigError(
            "This agent's session= is one conversation, which two tenants must not share. "
            "Replace that too, with session=None or one of the tenant's own."
        )
    memory = same.memory if (same := kept("memory", "store")) else _memory(options, store)
    knowledge = _knowledge(options, store, same.knowledge if (same := kept("knowledge")) else None)
    tracing = options.get("tracing")
    tracing = Tracing(tracing) if isinstance(tracing, bool) else option_group(Tracing, tracing)
    specialists_keys = {key: None for each in handoffs.values() for key in each.rails.keys}
    if same := kept("output"):
        output = same.output
    elif output is not None:
        from shirube.model.output import Output

        output = Output(output)

    spec = AgentSpec(
        name=name,
        description=options.get("description", ""),
        instructions=instructions,
        models=models,
        router=router,
        settings=settings,
        tools=tools,
        toolsets=toolsets,
        remote_tools=same.remote_tools if (same := kept("mcp")) else _remote_tools(options),
        handoffs=handoffs,
        rails=GuardrailConfig(
            options.get("security", True),
            options.get("input_guardrails", ()),
            options.get("output_guardrails", ()),
            options.get("tool_guardrails", ()),
            keys=[*models.secrets, *getattr(memory, "secrets", ()), *specialists_keys],
        ),
        middleware=_middleware(options, knowledge, {*tools, *handoffs}),
        knowledge=knowledge,
        features=MappingProxyType(dict(options.get("features") or {})),
        output=output,
        on_max_turns=options.get("on_max_turns"),
        store=store,
        session=same.session if (same := kept("session")) else _session(options),
        memory=memory,
        graph=None,
        recall=None,
        built_in=middleware.Chain(prepare=(ContextWindow(numbers["max_history_tokens"]).prepare,)),
        tracing=tracing,
        hooks=same.hooks
        if (same := kept("plugins"))
        else collect_hooks(options.get("plugins", ())),
        **numbers,
    )
    if handoffs:
        _check_names(spec)
    if spec.max_cost_usd is not None:
        _check_prices(spec, "max_cost_usd")
    for each in options.get("middleware", ()):
        if getattr(each, "needs_prices", False):
            _check_prices(spec, type(each).__name__)
    # Last, so that a failed build attaches nothing.
    graph = same.graph if (same := kept("graph", "store")) else _graph(options, spec)
    return spec if memory is None and not graph else _with_recall(spec, graph)


def _check_plain_options(options: Mapping[str, Any]) -> None:
    name, instructions = options["name"], options["instructions"]
    if not isinstance(name, str) or not name.strip():
        raise ConfigError("An agent needs a name, such as Agent(name='support', ...).")
    if not (isinstance(instructions, str) or callable(instructions)):
        raise ConfigError("instructions must be text, or a function of the RunContext.")
    if not isinstance(options.get("features") or {}, Mapping):
        raise ConfigError("features must be a dict.")
    if (at_limit := options.get("on_max_turns")) not in (None, "raise", "answer"):
        raise ConfigError(f'on_max_turns is "raise" or "answer", not {at_limit!r}.')


def _settings(
    options: Mapping[str, Any], temperature: float | None, max_tokens: int | None
) -> ModelSettings:
    effort = options.get("reasoning_effort")
    if effort is not None and effort not in _EFFORTS:
        raise ConfigError(f"reasoning_effort is one of {', '.join(_EFFORTS)}, not {effort!r}.")
    settings = option_group(ModelSettings, options.get("settings") or _DEFAULT_SETTINGS)
    named = {"temperature": temperature, "max_tokens": max_tokens, "reasoning_effort": effort}
    given: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    return replace(settings, **given) if given else settings


def _graph(options: Mapping[str, Any], spec: AgentSpec) -> Any:
    if not options.get("graph"):
        return None
    from shirube.graph.attach import attach

    listener = spec.tracing.on_event if spec.tracing.enabled else None
    return attach(options["graph"], spec.store, spec.models, listener)


def _with_recall(spec: AgentSpec, graph: Any) -> AgentSpec:
    from shirube.middleware.recall import Recall

    recall = Recall(spec.memory, graph)
    built_in = middleware.Chain(prepare=(*spec.built_in.prepare, recall.prepare))
    return replace(spec, graph=graph, recall=recall, built_in=built_in)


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


def _models(options: Mapping[str, Any]) -> "tuple[FallbackChain, ModelRouter | None]":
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


def _handoffs(name: str, options: Mapping[str, Any]) -> dict[str, AgentSpec]:
    handoffs: dict[str, AgentSpec] = {}
    for agent in options.get("handoffs", ()):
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


def _tools(
    options: Mapping[str, Any], handoffs: Mapping[str, AgentSpec]
) -> tuple[dict[str, Tool], list[Toolset]]:
    tools: dict[str, Tool] = {}
    toolsets: list[Toolset] = []
    for entry in options.get("tools", ()):
        if not callable(entry) and callable(getattr(entry, "tools", None)):
            toolsets.append(entry)
            continue
        tool = as_tool(entry)
        if tool.name in tools or tool.name in handoffs:
            raise ConfigError(f"Two tools are named {tool.name!r}. Rename one with tool(name=...).")
        tools[tool.name] = tool
    return tools, toolsets


def _escalation(options: Mapping[str, Any], taken: Collection[str]) -> list[object]:
    if not isinstance(wanted := options.get("escalation", False), bool):
        raise ConfigError(f"escalation is True or False, not {wanted!r}.")
    if not wanted:
        return []
    from shirube.conversations.escalating import ESCALATION, check_names

    if options.get("session"):
        raise ConfigError("escalation=True needs conversations in the store. Drop session=.")
    check_names(options["name"], taken)
    return [ESCALATION]


def _remote_tools(options: Mapping[str, Any]) -> RemoteTools | None:
    choice = options.get("mcp", True)
    if isinstance(choice, bool):
        return INHERITED if choice else None
    from shirube.mcp.selection import toolset_for

    return toolset_for(choice)


def _session(options: Mapping[str, Any]) -> Any:
    if options.get("session") is None:
        return None
    from shirube.sessions.binding import Binding

    return Binding(options["session"])


def _memory(options: Mapping[str, Any], store: Any) -> Any:
    if options.get("memory") in (None, False):
        return None
    from shirube.memory.recall import resolve_memory

    return resolve_memory(options["memory"], store)


def _knowledge(
    options: Mapping[str, Any], store: Store, known: "Knowledge | None"
) -> "Knowledge | None":
    if (given := options.get("knowledge")) is None:
        return None
    from shirube.knowledge.core import resolve_knowledge

    return resolve_knowledge(given, store, known)


def _middleware(
    options: Mapping[str, Any], knowledge: "Knowledge | None", tools: Collection[str]
) -> middleware.Chain:
    listed = [*_escalation(options, tools), *options.get("middleware", ())]
    if knowledge:
        from shirube.knowledge.retrieval import Retrieval

        listed = [Retrieval(knowledge), *listed]
    for name in (name for each in listed for name in getattr(each, "_tool_names", ())):
        if name in tools:
            raise name_clash(name)
    return middleware.collect(listed)


def _check_names(spec: AgentSpec) -> None:
    """A stored approval knows its agent only by name. Specialists get the tools of middleware."""
    routes: dict[str, str] = {}
    owners = (getattr(method, "__self__", None) for method in spec.middleware.prepare)
    added = [name for each in owners for name in getattr(each, "_tool_names", ())]
    for path in spec.reachable():
        if clash := next((name for name in added if name in path[-1].tools), None):
            raise name_clash(clash)
        route = " -> ".join(agent.name for agent in path)
        if (other := routes.setdefault(path[-1].name, route)) != route:
            raise ConfigError(
                f"Two different agents are named {path[-1].name!r}: {other}, and {route}. "
                "Rename one, or hand off to the same object in both places."
            )


def _check_prices(spec: AgentSpec, limit: str) -> None:
    for target in (target for agent in spec.involved() for target in agent.models.targets):
        for model in [target.model] if target.model else (target.catalog or {}).values():
            if price(target.charge(model)) is None:
                raise ConfigError(
                    f"{limit} cannot be enforced, because the price of {model!r} is unknown. Give "
                    "its provider price= or like=, upgrade genai-prices, or set a limit that is "
                    "not in dollars."
                )
