"""The stores in memory that trials use in place of the agent's.

To make a store costs as much as twenty runs, so trials share one where they cannot meet in it:
each has a session of its own, and a user's data is erased before another trial serves that user.
"""

import copy
import functools
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from shirube.agent import Agent
from shirube.agent.isolation import adapt_consulted, isolated, wait_for_after_runs, with_prepare
from shirube.store import Store, spending
from shirube.store.records import Owner


def _prepare_for_trials(store: Store, method: Any) -> Any:
    owner = getattr(method, "__self__", None)
    # An agent with no knowledge has not imported it, and need not.
    retrieval = sys.modules.get("shirube.knowledge.retrieval")
    if not (retrieval and isinstance(owner, retrieval.Retrieval)):
        return method
    from shirube.evals.knowledge_copy import for_trials

    return for_trials(owner, store)


class _Scratch:
    def __init__(
        self, agent: Agent[Any], wrap_tool: Callable[..., Any], swap: Callable[[Any], Any]
    ) -> None:
        self.store = store = Store()
        self.isolate = functools.cache(
            lambda spec: isolated(with_prepare(spec, swap), store, wrap_tool)
        )
        self.agent = copy.copy(agent)
        self.agent._spec = self.isolate(agent._spec)
        self.serving: list[str | None] = []


class ScratchAgents:
    """Lends isolated copies of one agent."""

    def __init__(self, agent: Agent[Any], wrap_tool: Callable[..., Any]) -> None:
        self._agent, self._wrap_tool = agent, wrap_tool
        self._scratches: list[_Scratch] = []
        self._swap = functools.cache(functools.partial(_prepare_for_trials, agent.store))
        # Middleware such as `Limit` may count across all the users of a store.
        self._exclusive = any(any(each.middleware) for each in agent._spec.involved())

    @asynccontextmanager
    async def lend(self, user_id: str | None) -> AsyncIterator[Agent[Any]]:
        scratch = next((each for each in self._scratches if self._has_room(each, user_id)), None)
        if scratch is None:
            self._scratches.append(scratch := _Scratch(self._agent, self._wrap_tool, self._swap))
        store, token = scratch.store, adapt_consulted.set(scratch.isolate)
        scratch.serving.append(user_id)
        try:
            yield scratch.agent
        finally:
            adapt_consulted.reset(token)
        # After an exception the suite is over, so the store is never lent again.
        if self._exclusive:
            await wait_for_after_runs(store)
            await spending.clear(store._db)
        if user_id and self._agent.memory is not None:
            await store.forget(user_id)
        elif user_id:
            store._vault.erased(Owner(user_id))
        scratch.serving.remove(user_id)

    async def close(self) -> None:
        for scratch in self._scratches:
            await scratch.store.close()

    def _has_room(self, scratch: _Scratch, user_id: str | None) -> bool:
        if self._exclusive:
            return not scratch.serving
        return user_id is None or user_id not in scratch.serving
