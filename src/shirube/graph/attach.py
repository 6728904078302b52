"""Gives an agent the runtime that its `graph=` option stands for."""

import inspect
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

from shirube._options import refuse_unknown
from shirube.errors import ConfigError
from shirube.graph.journal import Listener
from shirube.graph.runtime import GraphRuntime
from shirube.model.chain import Models
from shirube.store import Store, process
from shirube.store.store import default_store

default_runtime = GraphRuntime(default_store())

# Agents with the same store and options share a runtime, so one agent a request costs nothing.
# A runtime holds its store and options, so no id in a key is reused while its entry lasts.
_shared: weakref.WeakValueDictionary[Hashable, GraphRuntime] = weakref.WeakValueDictionary()
_shared[id(default_store()), ()] = default_runtime


def attach(
    value: object, store: Store, models: Models | None, listener: Listener | None = None
) -> GraphRuntime:
    """The runtime for `True`, a `GraphRuntime` or a dict of its options. This starts nothing."""
    if isinstance(value, GraphRuntime):
        runtime = value
    elif value is True or isinstance(value, Mapping):
        runtime = _shared_runtime(store, value if isinstance(value, Mapping) else {})
    else:
        raise ConfigError(
            f"graph must be True, a GraphRuntime or a dict of its options, not {value!r}. "
            "For a graph in a file of its own, use create_file_graph(path)."
        )
    runtime._adopt(store, models, listener)
    return runtime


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


def _key(value: object) -> Hashable:
    if isinstance(value, list | set):
        return repr(value)
    try:
        hash(value)
    except TypeError:
        return id(value)
    return type(value), value
