"""The store's format, as an append-only list of steps. A released step never changes.

A step is a module with:

- `statements(dialect)`: the SQL that takes a store from the step before to this one.
- `TABLES`: the tables that it adds. Each has an indexed `user_id` column, in which '' means no
  user, and no generated values. Forgetting, eviction and copying need to know nothing else.
- `EXPORTED` (optional): those of its tables that hold users' content, rather than an index.
- `TRANSIENT` (optional): those of its tables whose rows are encrypted and short-lived. Rotating the
  key empties them. Any other encrypted column belongs in `rotation.SEALED`.
- `prune(before)` (optional): statements that delete what is older than a time.
"""

from collections.abc import Callable, Collection
from types import ModuleType
from typing import Literal

from shirube.errors import StoreError
from shirube.store.database import Rows
from shirube.store.migrations import (
    conversations,
    graph,
    knowledge,
    live,
    memory,
    queued,
    session_state,
    sources,
)

STEPS: list[ModuleType] = [
    conversations,
    memory,
    graph,
    queued,
    sources,
    knowledge,
    live,
    session_state,
]

CONFLICT_STATE = conversations.CONFLICT_STATE


def tables() -> list[str]:
    """Every table that holds users' data."""
    return [table for step in STEPS for table in step.TABLES]


def exported_tables() -> list[str]:
    """The tables that an export shows row by row."""
    return [table for step in STEPS for table in getattr(step, "EXPORTED", ())]


def missing_steps(
    dialect: Literal["sqlite", "postgres"],
    name: str,
    present: Collection[str],
    query: Callable[[str], Rows],
) -> list[str]:
    """The SQL that brings a database with the tables `present` up to date."""
    version = 0
    if "shirube" in present:
        found = query("SELECT value FROM shirube WHERE name = 'format'")
        if not found or not str(found[0][0]).isdecimal():
            raise StoreError(f"The store {name} is damaged: it has no format. Restore a backup.")
        version = int(found[0][0])
    elif present:
        raise StoreError(
            f"{name} is not a Shirube store: it holds another program's tables, such as "
            f"{min(present)!r}. Give the store a {'file' if dialect == 'sqlite' else 'schema'} "
            "of its own."
        )
    if version > len(STEPS):
        raise StoreError(
            f"The store {name} was written by a newer release of Shirube (format {version}; this "
            f"release reads up to {len(STEPS)}). Upgrade with: pip install -U shirube-ai"
        )
    if version == len(STEPS):
        return []
    return [
        *(sql for step in STEPS[version:] for sql in step.statements(dialect)),
        f"INSERT INTO shirube (name, value) VALUES ('format', '{len(STEPS)}')"
        " ON CONFLICT (name) DO UPDATE SET value = excluded.value",
    ]
