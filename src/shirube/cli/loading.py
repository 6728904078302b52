"""The agent or the store that a command is to work on."""

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from shirube._concurrency import run_blocking, settle
from shirube.agent import Agent, AgentBuilder
from shirube.cli import importing, output
from shirube.errors import ConfigError
from shirube.store import Store
from shirube.store.locations import describe, is_postgres
from shirube.store.store import resolve_store

STORE_VARIABLE = "SHIRUBE_STORE"


def load_agent(reference: str) -> Agent[Any]:
    module, name = importing.module_and_name(reference)
    name = name or _only_agent(module)
    agent = built(importing.attribute(module, name), name)
    if not isinstance(agent, Agent):
        advice = " End it with .build()." if isinstance(agent, AgentBuilder) else ""
        raise ConfigError(
            f"{importing.title(module)}:{name} gives {type(agent).__name__}, not an Agent.{advice}"
        )
    return agent


def load_deps(reference: str | None) -> object:
    return None if reference is None else built(importing.named(reference), reference)


def built(value: object, name: str) -> object:
    """What `value` returns if it is a function, sync or async, and otherwise itself."""
    if not (inspect.isroutine(value) or isinstance(value, functools.partial)):
        return value
    if required := _required(value):
        raise ConfigError(
            f"{name} needs {', '.join(required)}. Name a function with no required arguments."
        )
    with importing.users_code(name):
        made = value()
        return run_blocking(settle(made)) if inspect.isawaitable(made) else made


def existing_store(store: Store | str) -> Store:
    """Opening a path creates a store there, which after a typo would pass for an empty one."""
    found = resolve_store(store)
    if found.location is None:
        raise ConfigError(
            'That store is in memory, so it keeps nothing. Give the agent a file: store="agent.db".'
        )
    path = Path(found.location)
    if not is_postgres(found.location) and not (path.is_file() and path.stat().st_size):
        raise ConfigError(
            f"There is no store at {path}. Check the path and the current folder. "
            "An agent creates its store on its first run."
        )
    return found


def choose(agent: str | None, store: str | None) -> Agent[Any] | Store:
    """Whichever of the two was given."""
    if agent is not None and store is not None:
        raise ConfigError("Give an agent or --store, not both. An agent has its own store.")
    if agent is not None:
        if not importing.is_reference(agent) and (is_postgres(agent) or Path(agent).is_file()):
            raise ConfigError(f"To name a store, write: --store {describe(agent)}")
        return load_agent(agent)
    store = os.environ.get(STORE_VARIABLE) or None if store is None else store
    if store is None:
        raise ConfigError(f"Name an agent, or give --store FILE|URL, or set {STORE_VARIABLE}.")
    return existing_store(store)


def store_of(holder: Agent[Any] | Store) -> Store:
    return holder if isinstance(holder, Store) else holder.store


def name_of(store: Store) -> str:
    return describe(store.location) if store.location else "memory"


@contextlib.contextmanager
def closing(holder: Agent[Any] | Store) -> Iterator[None]:
    try:
        yield
    finally:
        with output.prints_aside():
            run_blocking(holder.close())


@contextlib.contextmanager
def open_store(agent: str | None, store: str | None) -> Iterator[Store]:
    found = existing_store(store_of(choose(agent, store)))
    with closing(found):
        yield found


def _only_agent(module: ModuleType) -> str:
    """The name `agent`, or else that of the one agent that no other hands off to or consults."""
    names = vars(module)
    agents = {id(value): name for name, value in names.items() if isinstance(value, Agent)}
    if isinstance(names.get("agent"), Agent):
        return "agent"
    specs = {name: names[name]._spec for name in agents.values()}
    team = [path[-1] for spec in specs.values() for path in spec.reachable()]
    called_on: set[object] = {other for spec in team for other in spec.handoffs.values()}
    called_on |= {t._agent.spec for spec in team for t in spec.tools.values() if t._agent}
    found = [name for name, spec in specs.items() if spec not in called_on]
    found = found or [name for name, value in names.items() if _makes_agent(value, module)]
    if len(found) == 1:
        return found[0]
    file = importing.title(module)
    if found:
        raise ConfigError(
            f"{file} has several agents: {', '.join(found)}. Name one, as in {file}:{found[0]}."
        )
    raise ConfigError(
        f"{file} has no Agent at its top level. Add `agent = Agent(...)`, or name a function "
        f"that returns one, as in {file}:build."
    )


def _makes_agent(value: object, module: ModuleType) -> bool:
    if not inspect.isfunction(value) or value.__module__ != module.__name__:
        return False
    try:
        returns = inspect.formatannotation(inspect.signature(value).return_annotation)
    except NameError:  # From Python 3.14, annotations are worked out here.
        return False
    return bool(re.fullmatch(r"'?([\w.]+\.)?Agent(\[.*\])?'?", returns)) and not _required(value)


def _required(function: Any) -> list[str]:
    return [
        name
        for name, each in inspect.signature(function).parameters.items()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
