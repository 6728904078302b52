"""From what a user gives as `store=` to a database. Each driver is imported on first use."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from shirube._options import import_extra
from shirube.errors import ConfigError
from shirube.store.workers import Connection, Tally, ThreadedDatabase

_SQLITE_READERS = 4


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def normalise(location: object) -> str | None:
    """A PostgreSQL URL, an absolute path, or `None` for a store in memory."""
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if text is None or text == ":memory:":
        return None
    if isinstance(text, str) and is_postgres(text):
        return text
    if not isinstance(text, str) or not text.strip() or "\0" in text or re.match(r".+://", text):
        given = repr(hide_password(text)) if isinstance(text, str) else type(text).__name__
        raise ConfigError(
            f"A store is the path of a SQLite file, a postgresql:// URL or a Store, not {given}."
        )
    return str(Path(text).expanduser().absolute())


def describe(location: str) -> str:
    """A location as it may be shown."""
    return hide_password(location) if is_postgres(location) else location


def hide_password(url: str) -> str:
    """`url` as it may be shown, even if its password was not properly encoded."""
    url = re.sub(r"(password=)[^&]*", r"\1***", url)
    return re.sub(r"(://[^:/]*:).*@", r"\1***@", url, flags=re.DOTALL)


def open_file(path: str) -> ThreadedDatabase:
    from shirube.store.sqlite import SqliteConnection

    tally = Tally()
    connect = functools.partial(SqliteConnection, path, tally.add)
    return ThreadedDatabase("sqlite", connect, tally, writers=1, readers=_SQLITE_READERS)


def open_memory(
    setup: Sequence[str], after_write: Callable[[Connection, Callable[[], int]], None]
) -> ThreadedDatabase:
    from shirube.store.sqlite import MemoryConnection

    tally = Tally()
    connection = MemoryConnection(tally.add, setup, after_write)
    return ThreadedDatabase("sqlite", lambda: connection, tally, writers=1)


def open_postgres(url: str, max_connections: int) -> ThreadedDatabase:
    import_extra("psycopg", "postgres")
    from shirube.store.postgres import PostgresConnection

    tally = Tally()
    connect = functools.partial(PostgresConnection, url, hide_password(url), tally.add)
    return ThreadedDatabase("postgres", connect, tally, writers=max_connections)
