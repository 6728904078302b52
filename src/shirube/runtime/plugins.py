"""Finds the hooks of plugins. They observe a run; middleware changes one."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from shirube._observers import Callbacks, log
from shirube._options import refuse_unknown
from shirube.errors import ConfigError


class Hooks(NamedTuple):
    """Each hook of every plugin that has it, in the plugins' order."""

    on_build: Callbacks = ()
    on_before_run: Callbacks = ()
    on_after_model: Callbacks = ()
    on_after_tool: Callbacks = ()
    on_after_run: Callbacks = ()
    on_error: Callbacks = ()


_NO_HOOKS = Hooks()
_USE_MIDDLEWARE = "To act before or around a call, use middleware=."


def collect_hooks(plugins: Iterable[object]) -> Hooks:
    found: dict[str, list[Callable[..., Any]]] = {}
    for plugin in plugins:
        if isinstance(plugin, type):
            raise ConfigError(f"plugins= takes instances: write {plugin.__name__}().")
        names = [name for name in Hooks._fields if callable(getattr(plugin, name, None))]
        others = [name for name in dir(plugin) if name.startswith("on") and name not in names]
        if not names:
            try:
                refuse_unknown("A plugin", others, Hooks._fields)
            except ConfigError as error:
                raise ConfigError(f"{error} {_USE_MIDDLEWARE}") from None
            raise ConfigError(f"{plugin!r} is not a plugin. Give it one of: {Hooks._fields}.")
        for name in others:
            if name.startswith("on_") and callable(getattr(type(plugin), name, None)):
                owner = type(plugin).__name__
                log.warning(
                    "%s.%s is no hook, so is never called. %s", owner, name, _USE_MIDDLEWARE
                )
        for name in names:
            found.setdefault(name, []).append(getattr(plugin, name))
    return Hooks(**found) if found else _NO_HOOKS
