"""The one thing that a database must do: run a batch of statements as a transaction.

No Python runs between the statements of a batch. So a batch costs one thread hop on SQLite and
one round trip on PostgreSQL, and no connection is ever held while a model thinks.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

Rows: TypeAlias = list[tuple[Any, ...]]

UNBOUNDED = 2**62
"""A limit that nothing reaches. The two databases have no common way to say that there is none."""


class Statement(NamedTuple):
    """SQL that both databases accept, with `?` for each parameter.

    With `many`, `parameters` holds one row of them for each execution. A `required` statement
    must return or change a row: if not, the whole batch is undone, and what `error` returns is
    raised, or else `Conflict`.
    """

    sql: str
    parameters: Sequence[Any] = ()
    many: bool = False
    required: bool = False
    error: Callable[[], Exception] | None = None

    def unmet(self) -> Exception:
        """What to raise when this is required, and has found no row."""
        return self.error() if self.error else Conflict(self)


class Conflict(Exception):
    """A required statement found no row, because someone else got there first."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement


class Database(Protocol):
    """Usable from any thread and loop. It opens and migrates on first use.

    Every failure but `Conflict` is a `StoreError`.

    Attributes:
        now: SQL for the time, by the clock that all of the database's clients share.
    """

    dialect: Literal["sqlite", "postgres"]
    now: str

    async def read(self, *statements: Statement) -> list[Rows]:
        """The rows of each statement. It waits for no writer."""
        ...

    async def write(self, *statements: Statement) -> list[Rows]:
        """Apply all of the statements or none, and return the rows of each.

        Inside `SessionLease.fencing`, it applies none once that lease has been lost.
        """
        ...

    async def close(self) -> None:
        """Release connections and threads. A later call opens them again."""
        ...


async def ping(db: Database) -> None:
    """Raises `StoreError` if the database cannot be read."""
    await db.read(Statement("SELECT 1"))
