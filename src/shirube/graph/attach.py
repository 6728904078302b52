"""Gives an agent the runtime that its `graph=` option stands for."""

import inspect
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

from shirube._options import refuse_unknown
from shirube.errors import ConfigError
from shirube.graph.runtime import GraphRuntime
from shirube.graph.telemetry import Listener
from shirube.model.chain import FallbackChain
from shirube.providers import LocalProvider, Provider
from shirube.providers.endpoint import Endpoint
from shirube.store import Store, process
from shirube.store.store import default_store, resolve_store

default_runtime = GraphRuntime(default_store())

# Agents with the same store, options and model share a runtime, so one agent a request is cheap.
# A runtime holds its store and options, so no id in a key is reused while its entry lasts.
_shared: weakref.WeakValueDictionary[Hashable, GraphRuntime] = weakref.WeakValueDictionary()
_shared[id(default_store()), ()] = default_runtime


def attach(
    value: object, store: Store, models: FallbackChain | None, listener: Listener | None = None
) -> GraphRuntime:
    """The runtime for `True`, a `GraphRuntime` or a dict of its options. This starts nothing."""
    if isinstance(value, GraphRuntime):
        runtime = value
        _check_tenant(runtime, store)
    elif value is True or isinstance(value, Mapping):
        options = value if isinstance(value, Mapping) else {}
        if store.tenant_name is not None and options.get("store") is not None:
            home = resolve_store(options["store"])._beside(store, "This graph")
            options = {**options, "store": home}
        runtime = _asking(models, _shared_runtime(store, options), options)
    else:
        raise ConfigError(
            f"graph must be True, a GraphRuntime or a dict of its options, not {value!r}. "
            "For a graph in a file of its own, use create_file_graph(path)."
        )
    runtime._adopt(store, models, listener)
    return runtime


def _check_tenant(runtime: GraphRuntime, store: Store) -> None:
    home = runtime._pipeline.own_store
    if home and store.tenant_name != home.tenant_name:
        raise ConfigError(
            f"This GraphRuntime keeps its graphs in {home!r}, but the agent is in {store!r}. "
            "Give graph=True or a dict of its options, which follow the tenant."
        )


def _shared_runtime(store: Store, options: Mapping[str, Any]) -> GraphRuntime:
    if options:
        refuse_unknown("graph", options, inspect.signature(GraphRuntime).parameters)
    own = options.get("store") is not None
    key = (
        None if own else id(store),
        tuple((name, _key(options[name])) for name in sorted(options)),
    )
    if runtime := _shared.get(key):
        return runtime
    runtime = GraphRuntime(**{**options, "store": options["store"] if own else store})
    with process.guard:
        return _shared.setdefault(key, runtime)


def _asking(
    models: FallbackChain | None, first: GraphRuntime, options: Mapping[str, Any]
) -> GraphRuntime:
    """`first`, unless that would send this agent's turns to another agent's model or account."""
    pipeline = first._pipeline
    chosen = any(options.get(name) for name in ("model", "provider", "api_key", "base_url"))
    if chosen or pipeline.settings.extractor != "model" or not (models and pipeline.models):
        return first
    if (destination := _destination(models)) == _destination(pipeline.models):
        return first
    if runtime := _shared.get((first, destination)):
        return runtime
    runtime = GraphRuntime(**{**options, "store": first.store})
    runtime._pipeline.telemetry = pipeline.telemetry  # They are one graph, with one set of counts.
    with process.guard:
        return _shared.setdefault((first, destination), runtime)


def _destination(models: FallbackChain) -> Hashable:
    """Equal for agents that were built with the same options, though each made its own provider."""

    def place(provider: Provider) -> Hashable:
        if isinstance(endpoint := getattr(provider, "_endpoint", None), Endpoint):
            return endpoint.url, frozenset(endpoint.headers.items()), *map(_key, endpoint.account)
        return "local" if isinstance(provider, LocalProvider) else id(provider)

    return tuple((place(target.provider), target.model) for target in models.targets)


def _key(value: object) -> Hashable:
    if isinstance(value, list | set):
        return repr(value)
    try:
        hash(value)
    except TypeError:
        return id(value)
    return type(value), value
