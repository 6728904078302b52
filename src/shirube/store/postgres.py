"""PostgreSQL: a batch is sent as one message, which the server runs as one transaction.

That is one round trip. And since the server has all of a batch before it starts on any, a client
that is paused or cut off cannot be left holding locks halfway through. psycopg quotes the values.
"""

import contextlib
import functools
import re
import selectors
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import Identifier

from shirube.errors import StoreError
from shirube.store import migrations
from shirube.store.database import Rows, Statement
from shirube.store.encoding import escape, unescape
from shirube.store.workers import LOCK_WAIT_SECONDS, Connection

# A URL's own settings win. These make a server that has vanished an error within half a minute.
_DEFAULTS = {
    "application_name": "shirube",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_MIGRATION_LOCK = int.from_bytes(b"shirube")
_DEADLOCK_RETRIES = 5
_RETURNS_ROWS = re.compile(r"^\s*SELECT\b|\bRETURNING\b")
_PLAIN_INSERT = re.compile(
    r"(\s*INSERT\b[^?]*\bVALUES\s*)(\([?,\s]+\))(\s*(?:ON CONFLICT[^?]*DO NOTHING)?\s*)"
)


class PostgresConnection(Connection):
    """One connection of the pool. `name` is its URL without the password."""

    def __init__(self, url: str, name: str, count: Callable[[Sequence[Statement]], None]) -> None:
        super().__init__()
        self._url = url
        self._name = name
        self._count = count
        self._open: psycopg.ClientCursor[Any] | None = None
        self._in_transaction = False

    def read(self, *statements: Statement) -> list[Rows]:
        if len(statements) < 2 or self._in_transaction:
            return self._batch(statements)
        snapshot = Statement("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        return self._batch((snapshot, *statements))[1:]

    def write(self, *statements: Statement, durable: bool = False) -> list[Rows]:
        return self._batch(statements)

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        self.write(Statement("BEGIN" if write else "BEGIN ISOLATION LEVEL REPEATABLE READ"))
        self._in_transaction = True
        try:
            yield
            self.write(Statement("COMMIT"))
        except BaseException:
            self.close()
            raise
        finally:
            self._in_transaction = False

    def columns(self, table: str) -> list[str]:
        sql = (
            "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(?)"
            " AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return [name for (name,) in self.read(Statement(sql, (table,)))[0]]

    def scan(self, sql: str, size: int) -> Iterator[Rows]:
        self.read(Statement(f"DECLARE scan NO SCROLL CURSOR FOR {sql}"))
        while rows := self.read(Statement(f"FETCH {size} FROM scan"))[0]:
            yield rows
        self.read(Statement("CLOSE scan"))

    def erase_deleted(self) -> None:
        """The server's files, log and backups are beyond a client's reach."""

    def close(self) -> None:
        if self._open:
            self._open.connection.close()
            self._open = None

    def _batch(self, statements: Sequence[Statement]) -> list[Rows]:
        retries = 0 if self._in_transaction else _DEADLOCK_RETRIES
        while True:
            self._count(statements)
            try:
                return _send(self._connected(), statements)
            except psycopg.Error as error:
                if error.sqlstate == migrations.CONFLICT_STATE:
                    raise statements[int(error.diag.message_primary or 0)].unmet() from None
                if not (retries and isinstance(error, psycopg.errors.DeadlockDetected)):
                    raise self._explain(error) from None
                retries -= 1

    def _connected(self) -> psycopg.ClientCursor[Any]:
        if self._open and not self._in_transaction and _hung_up(self._open.connection):
            self.close()
        if self._open is None:
            settings: dict[str, Any] = {**_DEFAULTS, **self._settings(), "client_encoding": "UTF8"}
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
            connection.adapters.register_loader("numeric", _NumberLoader)
            cursor = psycopg.ClientCursor(connection)
            try:
                self._prepare(cursor, own_path="search_path" in settings.get("options", ""))
            except BaseException:
                connection.close()
                raise
            self._open = cursor
        return self._open

    def _settings(self) -> dict[str, Any]:
        try:
            return conninfo_to_dict(self._url)
        except psycopg.Error:  # Its message may quote the password.
            raise StoreError(
                f"The store's URL, {self._name}, is not one that PostgreSQL accepts. Check the "
                "names of its parameters, and percent-encode any special characters."
            ) from None

    def _prepare(self, cursor: psycopg.ClientCursor[Any], *, own_path: bool) -> None:
        cursor.execute(
            f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s';"
            "SET default_transaction_isolation = 'read committed';"
            + ("" if own_path else "SET search_path = shirube")
        )
        if not self._missing_steps(cursor):
            return
        with cursor.connection.transaction():
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = '20s'")
            cursor.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            [(first,)] = cursor.execute(
                "SELECT (parse_ident(split_part(current_setting('search_path'), ',', 1)))[1]"
            )
            # Not IF NOT EXISTS, which needs the right to create a schema even when there is one.
            if not cursor.execute("SELECT FROM pg_namespace WHERE nspname = %s", [first]).rowcount:
                cursor.execute(f"CREATE SCHEMA {Identifier(first).as_string(cursor)}")
            if steps := self._missing_steps(cursor):
                cursor.execute(";\n".join(steps))

    def _missing_steps(self, cursor: psycopg.ClientCursor[Any]) -> list[str]:
        cursor.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        tables = [name for (name,) in cursor.fetchall()]
        return migrations.missing_steps(
            "postgres", self._name, tables, lambda sql: cursor.execute(sql).fetchall()
        )

    def _explain(self, error: psycopg.Error) -> StoreError:
        # Only the first line: the others quote the statement, with users' text in it.
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        if self._open is None:
            what = f"could not be opened ({cause}). Check the URL, the server and the role's rights"
        elif self._open.connection.closed:
            what = f"lost its connection ({cause}). Try again when the server is back"
        else:
            what = f"could not do what was asked: {cause}"
        return StoreError(f"The store {self._name} {what}.")


class _NumberLoader(Loader):
    """Sums and averages come back as SQLite gives them, not as `Decimal`."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


def _hung_up(connection: psycopg.Connection[Any]) -> bool:
    """Whether the server has gone. An idle connection has nothing to read but its farewell."""
    if connection.closed:
        return True
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))


def _send(cursor: psycopg.ClientCursor[Any], statements: Sequence[Statement]) -> list[Rows]:
    commands = [
        (index, command)
        for index, statement in enumerate(statements)
        for command in _commands(cursor, index, statement)
    ]
    results: list[Rows] = [[] for _ in statements]
    if commands:
        cursor.execute("\n;".join(command for _, command in commands))
    for index, _ in commands:
        statement, result = statements[index], cursor.pgresult
        wanted = _RETURNS_ROWS.search(statement.sql) if statement.required else not statement.many
        if result and result.ntuples and wanted:
            results[index] += unescape(cursor.fetchall())
        cursor.nextset()
    return results


def _commands(cursor: psycopg.ClientCursor[Any], index: int, statement: Statement) -> list[str]:
    sql, parameters, many, required, _ = statement
    if required:
        sql += "" if _RETURNS_ROWS.search(sql) else "\nRETURNING 1"
        sql = (
            f"WITH found AS ({sql}\n) SELECT found.* FROM"
            f" require_row(EXISTS (SELECT FROM found), {index}) LEFT JOIN found ON true"
        )
    elif many and parameters and (insert := _PLAIN_INSERT.fullmatch(sql)):
        row = _template(insert[2])
        rows = ",".join(cursor.mogrify(row, escape(values)) for values in parameters)
        return [insert[1] + rows + insert[3]]
    template = _template(sql)
    return [cursor.mogrify(template, escape(row)) for row in (parameters if many else [parameters])]


@functools.lru_cache(512)
def _template(sql: str) -> str:
    """`sql` with psycopg's mark for each `?` that is not in quotes or a comment."""
    marks = r"'[^']*'|--.*|\?"
    return re.sub(marks, lambda it: "%s" if it[0] == "?" else it[0], sql.replace("%", "%%"))
