"""Encrypts a store and its tenants again, with a new key.

Each database changes in one transaction, so it is wholly under one key or the other. Both keys are
known from before the first change until after the last, so a kill at any point loses nothing.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shirube.errors import ConfigError
from shirube.store import encrypted_vault, keys, migrations, queued, tenants
from shirube.store.database import Rows, Statement
from shirube.store.keys import Keys
from shirube.store.store import Store
from shirube.store.vault import KeyMismatch
from shirube.store.workers import Connection

_ROWS_PER_BATCH = 200


class SealedColumn(NamedTuple):
    """A column of encrypted values. `binding` takes the `key` of a row, whose parts are text."""

    table: str
    key: tuple[str, ...]
    column: str
    binding: Callable[..., str]


# In the order of `migrations.tables()`, which is how `forget` takes its locks.
SEALED = (
    SealedColumn(
        "vault", ("user_id", "session_id", "placeholder"), "sealed", encrypted_vault.binding
    ),
    SealedColumn("queued_runs", ("id",), "request", lambda id: queued.binding(id, "request")),
    SealedColumn("queued_runs", ("id",), "outcome", lambda id: queued.binding(id, "outcome")),
)


@dataclass(frozen=True, slots=True)
class RotationReport:
    """What `Store.rotate_key` did.

    Attributes:
        values: How many values it encrypted again.
        damaged: How many the old key could not open. They are left as they were.
        tenants: How many tenants the store has.
        advice: What to do next about the key.
    """

    values: int
    damaged: int
    tenants: int
    advice: str


async def rotate(store: Store) -> RotationReport:
    location = store.location
    if location is None or tenants.is_tenant(location):
        raise ConfigError(
            "Only a store in a file or in PostgreSQL has a key to rotate, and a tenant uses its "
            "root store's. Rotate that one."
        )
    secret = await store._db.submit(lambda connection: keys.next_secret(connection, location))
    # The root goes first: a tenant that is created from then on starts with the new key.
    counts = await _rotate_one(store, secret)
    names = await store.tenants()
    for name in names:
        counts += await _rotate_one(store._tenant(name), secret)
    advice = await store._db.submit(lambda _: keys.promote(location, secret))
    return RotationReport(counts["values"], counts["damaged"], len(names), advice)


async def _rotate_one(store: Store, secret: str) -> Counter[str]:
    def work(connection: Connection) -> Counter[str]:
        assert store.location
        counts: Counter[str] = Counter()
        old = keys.unlock(connection, store.location)
        if not Keys(secret).accepts(old.record):
            counts = _reseal(connection, old, old.successor(secret), store._db.dialect)
        connection.erase_deleted()  # Free pages hold values that the old key would open.
        return counts

    return await store._db.submit(work)


def _reseal(connection: Connection, old: Keys, new: Keys, dialect: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    # Tables of encrypted rows that live for seconds, and that nothing misses.
    transient = [table for step in migrations.STEPS for table in getattr(step, "TRANSIENT", ())]
    with connection.transaction(write=True):
        if dialect == "postgres":  # Writers wait here, and then find that the key has changed.
            tables = ", ".join(dict.fromkeys([*(sealed.table for sealed in SEALED), *transient]))
            connection.write(Statement(f"LOCK TABLE {tables} IN EXCLUSIVE MODE"))
        connection.write(keys.replace_record(old, new))
        connection.write(*(Statement(f"DELETE FROM {table}") for table in transient))
        for sealed in SEALED:
            row = " AND ".join(f"{part} = ?" for part in sealed.key)
            update = f"UPDATE {sealed.table} SET {sealed.column} = ? WHERE {row}"
            for rows in _batches(connection, sealed):
                changed = []
                for value, *key in rows:
                    bound_to = sealed.binding(*key)
                    try:
                        changed.append((new.seal(old.unseal(value, bound_to), bound_to), *key))
                    except KeyMismatch:
                        counts["damaged"] += 1
                connection.write(Statement(update, changed, many=True))
                counts["values"] += len(changed)
    return counts


def _batches(connection: Connection, sealed: SealedColumn) -> Iterator[Rows]:
    key, last = ", ".join(sealed.key), ("",) * len(sealed.key)
    sql = (
        f"SELECT {sealed.column}, {key} FROM {sealed.table} WHERE {sealed.column} IS NOT NULL"
        f" AND ({key}) > ({', '.join('?' * len(last))}) ORDER BY {key} LIMIT {_ROWS_PER_BATCH}"
    )
    while rows := connection.read(Statement(sql, last))[0]:
        yield rows
        last = rows[-1][1:]
