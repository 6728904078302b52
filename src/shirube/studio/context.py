"""What a studio shows: an agent with all that it keeps, or a store alone."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from shirube import conversations
from shirube.agent import Agent
from shirube.agent.service import vault_for
from shirube.errors import ConfigError, StoreError
from shirube.graph import GraphRuntime
from shirube.guardrails.config import GuardrailConfig
from shirube.guardrails.masking import mask
from shirube.guardrails.placeholders import Placeholders
from shirube.memory import LocalMemory, MemoryProvider
from shirube.store import Store, locations
from shirube.store.activity import count_pending
from shirube.store.records import Owner
from shirube.store.store import resolve_store
from shirube.store.vault import Vault

_SECONDS_TO_ANSWER = 1


@dataclass(frozen=True, slots=True)
class StudioContext:
    """One store, or one tenant of it, with the agent that uses it if there is one.

    Attributes:
        deps: What tools get as `ctx.deps`. With `None`, runs are given none.
        evals: The folder in which cases are saved, and reports are looked for.
        erasures: The users who are being forgotten, each with the task that does it.
    """

    agent: Agent[Any] | None
    store: Store
    memory: MemoryProvider | None
    graph: GraphRuntime | None
    deps: object = None
    evals: Path = Path("evals")
    erasures: dict[str, asyncio.Task[None]] = field(default_factory=dict, init=False, repr=False)
    # Stands in for a vault's key that is missing.
    _spare_key: bytes = field(default_factory=lambda: os.urandom(32), init=False, repr=False)

    @classmethod
    def of(
        cls,
        agent: Agent[Any] | None,
        store: object = None,
        deps: object = None,
        evals: str | os.PathLike[str] = "evals",
    ) -> Self:
        if agent is not None:
            if not isinstance(agent, Agent):
                raise ConfigError(
                    f"The studio takes an Agent, not {type(agent).__name__}. "
                    "To inspect a store alone, pass it as store=."
                )
            if store is not None and resolve_store(store).location != agent.store.location:
                raise ConfigError(
                    f"The agent {agent.name!r} keeps its data in {agent.store!r}. "
                    "Give the studio an agent or a store, not both."
                )
            return cls(agent, agent.store, agent.memory, agent.graph, deps, Path(evals))
        if store is None:
            raise ConfigError("The studio needs an agent to try, or a store to inspect.")
        alone = resolve_store(store)
        location = alone.location
        if location and not locations.is_postgres(location) and not Path(location).is_file():
            raise ConfigError(f"There is no store at {location}. Check the path.")
        return cls(None, alone, LocalMemory(alone), GraphRuntime(alone), evals=Path(evals))

    def in_tenant(self, name: str) -> Self:
        store = self.store._tenant(name)  # Unlike `tenant`, looking at it never creates it.
        if self.agent:
            return self.of(self.agent.replace(store=store), deps=self.deps, evals=self.evals)
        return self.of(None, store, evals=self.evals)

    @property
    def stores(self) -> set[Store]:
        """The memory and the graph may each have a store of their own."""
        parts = (self.memory, self.graph)
        return {self.store} | {p.store for p in parts if isinstance(p, LocalMemory | GraphRuntime)}

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Shows a fault at start-up, and releases everything afterwards."""
        async with self.agent or self.store:
            await count_pending(self.store._db)
            if self.graph and not self.agent:
                await self.graph.stop()  # Or a search would start work on the agent's queue.
            try:
                yield
            finally:
                await conversations.drain(_SECONDS_TO_ANSWER, store=self.store)
                await asyncio.gather(*self.erasures.values(), return_exceptions=True)

    def needs_agent(self) -> Agent[Any]:
        if self.agent is None:
            raise ConfigError("This needs the agent. Start the studio with: shirube studio AGENT")
        return self.agent

    def chat_agent(self) -> Agent[Any]:
        """The agent, without any bound session, since conversations live in the store."""
        agent = self.needs_agent()
        return agent.replace(session=None) if agent._spec.session else agent

    def conversation(self, session_id: str, user_id: str | None) -> conversations.Conversation:
        deps = None if self.deps is None else lambda: self.deps
        return self.chat_agent().conversation(session_id, user_id=user_id, deps=deps)

    @property
    def decision_options(self) -> dict[str, Any]:
        """With no `deps=` at all, a request whose tool needs them stays pending."""
        return {} if self.deps is None else {"deps": self.deps}

    def vault(self, session_id: str) -> Vault:
        return vault_for(self.agent._spec, session_id) if self.agent else self.store._vault

    async def masked(self, text: str, owner: Owner) -> str:
        """Text that no run has checked, with the placeholders that a run would give it."""
        scanner = (self.agent._spec.rails if self.agent else GuardrailConfig()).scanner
        found = mask(text, scanner, Placeholders(self._spare_key, owner), False, False)
        if found and found.kinds:
            with contextlib.suppress(StoreError, ConfigError):
                placeholders = Placeholders(await self.store._vault.key(), owner)
                found = mask(text, scanner, placeholders, False, False)
        return found.text if found else text

    async def forget(self, user_id: str) -> None:
        """It goes on if the caller is cancelled, so that closing a tab leaves nothing half done."""
        if (task := self.erasures.get(user_id)) is None:
            task = asyncio.create_task((self.agent or self.store).forget(user_id))
            self.erasures[user_id] = task
            task.add_done_callback(lambda _: self.erasures.pop(user_id))
        await asyncio.shield(task)
