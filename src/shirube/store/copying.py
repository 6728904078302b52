"""Copies one store into another, table by table."""

import asyncio
import contextlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path

from shirube._concurrency import off_loop, settle
from shirube.errors import ConfigError, StoreError
from shirube.store import keys, migrations, tenants
from shirube.store.database import Rows, Statement
from shirube.store.store import Store, resolve_store
from shirube.store.workers import Connection

_ROWS_PER_READ = 50
_BYTES_PER_WRITE = 2**18


@dataclass(frozen=True, slots=True)
class CopyReport:
    """What `copy_store` did.

    Attributes:
        rows: How many rows were copied, by table, with those of tenants.
        advice: What to do about the vault's key before the copy is used.
    """

    rows: dict[str, int]
    advice: str


async def copy_store(
    source: Store | str | os.PathLike[str],
    target: Store | str | os.PathLike[str],
    on_progress: Callable[[int, int], object] | None = None,
) -> CopyReport:
    """Copy `source` and its tenants into an empty `target`, such as SQLite into PostgreSQL.

    The copy is of one moment, so stop the agents that write to `source` first. If it fails or is
    cancelled, `target` stays empty. The vault is copied still encrypted, so this needs no key, and
    the copy needs the same key as the original.

    Args:
        source: A path, a `postgresql://` URL or a `Store`.
        target: Likewise.
        on_progress: Called now and then with the rows copied so far, and the rows in all. It
            starts again for each tenant.
    """
    old, new = resolve_store(source), resolve_store(target)
    if not (old.location and new.location) or old.location == new.location:
        raise ConfigError("A copy goes from one SQLite file or PostgreSQL database to another.")
    loop, cancelled = asyncio.get_running_loop(), threading.Event()

    async def tell(done: int, total: int) -> None:
        if on_progress:
            await settle(on_progress(done, total))

    def progress(done: int, total: int) -> None:
        told = None
        while not cancelled.is_set():  # Once it is, the loop may never run again.
            told = told or asyncio.run_coroutine_threadsafe(tell(done, total), loop)
            if futures.wait([told], timeout=0.1).done:
                return told.result()
        raise StoreError("The copy was cancelled.")

    try:
        rows = await off_loop(_copy_with_tenants, old, new, progress)
    finally:
        cancelled.set()
    advice = f"Set {keys.VARIABLE}, wherever the copy is used, to the original's key."
    if old._db.dialect == "sqlite" and (file := keys.key_file(old.location)).exists():
        advice += f" That is the text in {file}."
    return CopyReport(rows, advice)


def _copy_with_tenants(
    old: Store, new: Store, progress: Callable[[int, int], None]
) -> dict[str, int]:
    assert old.location and new.location
    if old._db.dialect == "sqlite" and not Path(old.location).exists():
        raise StoreError(f"There is no store at {old.location}. Check the path.")
    begun: list[str] = []
    with _transactions(old, new) as (reader, writer), contextlib.ExitStack() as undo:
        if tenants.names(writer, new.location):
            raise StoreError(f"{new!r} has tenants, so nothing was copied. Use an empty store.")
        rows = Counter(_copy(reader, writer, progress))
        undo.callback(_drop_tenants, new, begun)
        for name in tenants.names(reader, old.location):
            source, target = old._tenant(name), new.tenant(name)
            begun.append(str(target.location))
            with _transactions(source, target) as connections:
                rows.update(_copy(*connections, progress))
        undo.pop_all()
    return dict(rows)


@contextlib.contextmanager
def _transactions(old: Store, new: Store) -> Iterator[tuple[Connection, Connection]]:
    """On connections of their own: the stores' workers must never wait for an event loop."""
    with (
        old._db.own_connection() as reader,
        new._db.own_connection() as writer,
        reader.transaction(write=False),
        writer.transaction(write=True),
    ):
        _claim(reader, writer, repr(new), lock=new._db.dialect == "postgres")
        yield reader, writer


def _drop_tenants(root: Store, locations: list[str]) -> None:
    with root._db.own_connection() as connection:
        for location in locations:
            tenants.drop(connection, location)


def _claim(reader: Connection, writer: Connection, name: str, *, lock: bool) -> None:
    """Make sure that the target is empty, and give it the source's key."""
    tables = migrations.tables()
    if lock:
        writer.write(Statement(f"LOCK TABLE shirube, {', '.join(tables)} IN EXCLUSIVE MODE"))
    if any(writer.read(*(Statement(f"SELECT 1 FROM {table} LIMIT 1") for table in tables))):
        raise StoreError(f"{name} already holds data, so nothing was copied. Use an empty store.")
    [check] = reader.read(keys.READ_CHECK)
    if check:
        writer.write(Statement(keys.SET_CHECK, check[0]))
        if writer.read(keys.READ_CHECK) != [check]:
            raise StoreError(
                f"{name} has been used with another vault key, so nothing was copied. "
                "Use a new store."
            )


def _copy(
    reader: Connection, writer: Connection, progress: Callable[[int, int], None]
) -> dict[str, int]:
    counts = {
        table: reader.read(Statement(f"SELECT count(*) FROM {table}"))[0][0][0]
        for table in migrations.tables()
    }
    done, total = 0, sum(counts.values())
    progress(done, total)
    for table in counts:
        columns = writer.columns(table)
        names = ", ".join(f'"{column}"' for column in columns)
        insert = f"INSERT INTO {table} ({names}) VALUES ({', '.join('?' * len(columns))})"
        for rows in _batches(reader.scan(f"SELECT {names} FROM {table}", _ROWS_PER_READ)):
            writer.write(Statement(insert, rows, many=True))
            done += len(rows)
            progress(done, total)
    writer.write(
        Statement("UPDATE sessions SET holder = NULL, held_until = 0 WHERE held_until > 0")
    )
    return counts


def _batches(reads: Iterator[Rows]) -> Iterator[Rows]:
    batch: Rows = []
    size = 0
    for rows in reads:
        batch += rows
        size += sum(len(it) if isinstance(it, str | bytes) else 8 for row in rows for it in row)
        if size >= _BYTES_PER_WRITE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
