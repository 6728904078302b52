"""Copies of an agent that keep nothing where the agent itself does."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shirube.memory import LocalMemory
from shirube.middleware.recall import Recall
from shirube.runtime.driver import wait_for_after_runs
from shirube.runtime.middleware import Chain
from shirube.runtime.nested import adapt_consulted
from shirube.runtime.plugins import Hooks
from shirube.runtime.spec import AgentSpec
from shirube.runtime.toolsets import INHERITED
from shirube.store import Store

__all__ = ["adapt_consulted", "isolated", "tool_names", "wait_for_after_runs", "with_prepare"]


def isolated(spec: AgentSpec, store: Store, wrap_tool: Callable[..., Any]) -> AgentSpec:
    """`spec` with all its state in `store`, and `wrap_tool` outside all of its middleware.

    It has no graph, which is built in the background and so would differ from run to run. Its
    observers might page staff, so it keeps only the one hook that can change a run.
    """
    memory, recall, prepare = None, None, spec.built_in.prepare
    if spec.memory is not None:
        memory = LocalMemory(store)
        recall = Recall(memory, None)
    if spec.recall:
        at = prepare.index(spec.recall.prepare)
        prepare = (*prepare[:at], *([recall.prepare] if recall else ()), *prepare[at + 1 :])
    return replace(
        spec,
        store=store,
        session=None,
        memory=memory,
        graph=None,
        recall=recall,
        built_in=spec.built_in._replace(prepare=prepare),
        tracing=replace(spec.tracing, on_event=None),
        hooks=Hooks(on_before_run=spec.hooks.on_before_run),
        middleware=Chain(wrap_tool=(wrap_tool,)).around(spec.middleware),
    )


def with_prepare(spec: AgentSpec, swap: Callable[[Any], Any]) -> AgentSpec:
    """`spec` and its specialists, with `swap(method)` for each `prepare` of their middleware."""

    @functools.cache
    def swapped(agent: AgentSpec) -> AgentSpec:
        return replace(
            agent,
            middleware=agent.middleware._replace(prepare=(*map(swap, agent.middleware.prepare),)),
            handoffs={name: swapped(specialist) for name, specialist in agent.handoffs.items()},
        )

    return swapped(spec)


def tool_names(spec: AgentSpec) -> set[str] | None:
    """The tools of every agent involved, or `None` if some are known only in a run."""
    names: set[str] = set()
    for agent in spec.involved():
        remote = INHERITED.current if agent.remote_tools is INHERITED else agent.remote_tools
        owners: list[Any] = [
            getattr(method, "__self__", None) for method in agent.middleware.prepare
        ]
        if remote or agent.toolsets or not all(hasattr(each, "_tool_names") for each in owners):
            return None
        names |= {*agent.tools, *(name for each in owners for name in each._tool_names)}
    return names
