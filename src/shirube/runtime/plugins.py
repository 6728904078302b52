"""Calls plugins' hooks and event callbacks. Those that only observe cannot break a run."""

import logging
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from shirube._concurrency import settle
from shirube._options import refuse_unknown
from shirube.errors import ConfigError

log = logging.getLogger("shirube")

Callbacks = Sequence[Callable[..., Any]]


class Hooks(NamedTuple):
    """Each hook of every plugin that has it, in the plugins' order."""

    on_build: Callbacks = ()
    on_before_run: Callbacks = ()
    on_after_model: Callbacks = ()
    on_after_tool: Callbacks = ()
    on_after_run: Callbacks = ()
    on_error: Callbacks = ()


def collect_hooks(plugins: Iterable[object]) -> Hooks:
    found: dict[str, list[Callable[..., Any]]] = {}
    for plugin in plugins:
        if isinstance(plugin, type):
            raise ConfigError(f"plugins= takes instances: write {plugin.__name__}().")
        names = [name for name in Hooks._fields if callable(getattr(plugin, name, None))]
        if not names:
            near = [name for name in dir(plugin) if name.startswith("on")]
            refuse_unknown("A plugin", near, Hooks._fields)
            raise ConfigError(f"{plugin!r} is not a plugin. Give it one of: {Hooks._fields}.")
        for name in names:
            found.setdefault(name, []).append(getattr(plugin, name))
    return Hooks(**found)


async def notify(observers: Callbacks, scrub: Callable[[str], str], *arguments: Any) -> None:
    for observer in observers:
        try:
            await settle(observer(*arguments))
        except Exception as error:
            # As text, so that it can be scrubbed. `exc_info` would log the exception as it is.
            details = scrub("".join(traceback.format_exception(error)))
            log.error("An observer raised, and the run goes on.\n%s", details)
