"""Knowledge for trials. An agent syncs its folder at its first run, which an eval must not do to
a real store: the folder under test would become what customers are answered from.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shirube.context import RunContext
from shirube.knowledge import Knowledge
from shirube.knowledge.retrieval import Retrieval
from shirube.middleware.types import ModelCall
from shirube.store import Store, locations
from shirube.store.knowledge import copy_all


class CopiedRetrieval(Retrieval):
    """Syncs and searches a copy of the index in memory."""

    def __init__(self, original: Knowledge) -> None:
        copy = original._moved_to(Store())
        copy._name = original.name
        super().__init__(copy)
        self._source = original.store if _exists(original.store) else None
        self._copying = asyncio.Lock()

    async def prepare(self, ctx: RunContext, call: ModelCall) -> ModelCall:
        async with self._copying:
            if self._source:
                await copy_all(self._source._db, self.knowledge.store._db)
                self._source = None
        return await super().prepare(ctx, call)


def for_trials(retrieval: Retrieval, store: Store) -> Callable[..., Any]:
    """The `prepare` to use in place of that of `retrieval`, for an agent with this store."""
    knowledge = retrieval.knowledge
    if store.tenant_name:
        knowledge = knowledge._for_store(store)
    would_write = (knowledge.path or knowledge._embedder) and not knowledge._kept_here.synced
    kind = CopiedRetrieval if would_write and knowledge.store.persistent else Retrieval
    return kind(knowledge).prepare


def _exists(store: Store) -> bool:
    """To open a file that is not there would create it."""
    location = str(store.location)
    return bool(store.tenant_name) or locations.is_postgres(location) or Path(location).exists()
