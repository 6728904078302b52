"""PostgreSQL: a batch is sent as one message, which the server runs as one transaction.

That is one round trip. And since the server has all of a batch before it starts on any, a client
that is paused or cut off cannot be left holding locks halfway through. psycopg quotes the values.

Each batch carries its own settings, which end with its transaction. Nothing is set on the session,
so a pooler may pass it to another client between batches, and tenants may share it.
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
from psycopg.sql import Identifier, Literal

from shirube.errors import StoreError
from shirube.store import locations, migrations
from shirube.store.database import Rows, Statement
from shirube.store.encoding import escape, unescape
from shirube.store.tenants import Tenant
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
_SCHEMA_GONE = (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedFunction)
_LATEST, _SNAPSHOT = "READ COMMITTED", "REPEATABLE READ"
_SET_ISOLATION = "SET TRANSACTION ISOLATION LEVEL "
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
_RETURNS_ROWS = re.compile(r"^\s*SELECT\b|\bRETURNING\b")
_PLAIN_INSERT = re.compile(
    r"(\s*INSERT\b[^?]*\bVALUES\s*)(\([?,\s]+\))(\s*(?:ON CONFLICT[^?]*DO NOTHING)?\s*)"
)


class _Socket:
    """One connection of the pool."""

    def __init__(self, url: str) -> None:
        self.open: psycopg.ClientCursor[Any] | None = None
        self.in_transaction = False
        self.root_checked = False
        self._url = url

    def cursor(self) -> psycopg.ClientCursor[Any]:
        if self.open and not self.in_transaction and _hung_up(self.open.connection):
            self.close()
        if self.open is None:
            settings: dict[str, Any] = {**_DEFAULTS, **self._settings(), "client_encoding": "UTF8"}
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
            connection.adapters.register_loader("numeric", _NumberLoader)
            self.open = psycopg.ClientCursor(connection)
        return self.open

    def close(self) -> None:
        if self.open:
            self.open.connection.close()
            self.open, self.root_checked = None, False

    def _settings(self) -> dict[str, Any]:
        try:
            # Poolers refuse a search path among the options.
            return conninfo_to_dict(locations.with_schema(self._url, None))
        except psycopg.Error:  # Its message may quote the password.
            raise StoreError(
                f"The store's URL, {locations.hide_password(self._url)}, is not one that "
                "PostgreSQL accepts. Check the names of its parameters, and percent-encode any "
                "special characters."
            ) from None


class PostgresConnection(Connection):
    """A schema, reached over one socket. With `of`, it is a tenant's, on another's socket."""

    def __init__(
        self,
        url: str,
        count: Callable[[Sequence[Statement]], None],
        of: "tuple[PostgresConnection, Tenant] | None" = None,
    ) -> None:
        super().__init__()
        self.parent = of[0] if of else None
        self._tenant = of[1] if of else None
        self._socket: _Socket = of[0]._socket if of else _Socket(url)
        self._url = url
        self._count = count
        self._schema, self._settings = _schema_and_settings(url)

    def read(self, *statements: Statement) -> list[Rows]:
        return self._batch(statements, _SNAPSHOT if len(statements) > 1 else _LATEST)

    def write(self, *statements: Statement, durable: bool = False) -> list[Rows]:
        return self._batch(statements, _LATEST)

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        if self._tenant:
            self._tenant.exists = False  # Look again now: no batch of a transaction can be retried.
        self._batch([Statement("BEGIN")], _LATEST if write else _SNAPSHOT)
        self._socket.in_transaction = True
        try:
            yield
            self.write(Statement("COMMIT"))
        except BaseException:
            self.close()
            raise
        finally:
            self._socket.in_transaction = False

    def for_tenant(self, tenant: Tenant) -> Connection:
        assert tenant.location
        return PostgresConnection(tenant.location, self._count, (self, tenant))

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
        self._socket.close()

    def _batch(self, statements: Sequence[Statement], isolation: str) -> list[Rows]:
        socket, tenant = self._socket, self._tenant
        retries = 0 if socket.in_transaction else _DEADLOCK_RETRIES
        while True:
            self._count(statements)
            try:
                cursor = socket.cursor()
                if not (tenant.exists if tenant else socket.root_checked):
                    self._migrate(cursor)
                results = self._send(cursor, statements, isolation)
            except psycopg.Error as error:
                if error.sqlstate == migrations.CONFLICT_STATE:
                    raise statements[int(error.diag.message_primary or 0)].unmet() from None
                if tenant and retries == _DEADLOCK_RETRIES and isinstance(error, _SCHEMA_GONE):
                    tenant.exists = False  # Another process may have dropped it.
                elif not (retries and isinstance(error, psycopg.errors.DeadlockDetected)):
                    raise self._explain(error) from None
                retries -= 1
            else:
                if tenant:
                    tenant.found()
                return results

    def _send(
        self, cursor: psycopg.ClientCursor[Any], statements: Sequence[Statement], isolation: str
    ) -> list[Rows]:
        level = [] if self._socket.in_transaction else [_SET_ISOLATION + isolation]
        return _send(cursor, [*level, *self._settings], statements)

    def _migrate(self, cursor: psycopg.ClientCursor[Any]) -> None:
        """Make sure that the schema exists, and is up to date."""
        try:
            if not self._is_current(cursor):
                self._upgrade(cursor)
        except BaseException:
            self.close()
            raise
        self._socket.root_checked |= self._tenant is None

    def _is_current(self, cursor: psycopg.ClientCursor[Any]) -> bool:
        def query(sql: str) -> Rows:
            return self._send(cursor, [Statement(sql)], _LATEST)[0]

        # By name, since listing a schema's tables reads those of every tenant.
        table = "quote_ident(current_schema()) || '.shirube'"
        found = query(f"SELECT 1 WHERE to_regclass({table}) IS NOT NULL")
        return bool(found) and not self._missing_steps(["shirube"], query)

    def _upgrade(self, cursor: psycopg.ClientCursor[Any]) -> None:
        idle = "SET LOCAL idle_in_transaction_session_timeout = '20s'"
        cursor.execute(";".join([f"BEGIN ISOLATION LEVEL {_LATEST}", *self._settings, idle]))
        cursor.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        # Not IF NOT EXISTS, which needs the right to create a schema even when there is one.
        exists = cursor.execute("SELECT FROM pg_namespace WHERE nspname = %s", [self._schema])
        tables = []
        if exists.rowcount:
            tables = [name for (name,) in cursor.execute(_TABLES).fetchall()]
        else:
            schema = Identifier(self._schema).as_string(cursor)
            cursor.execute(f"CREATE SCHEMA {schema}")
            if self._tenant:
                label = Literal(self._tenant.label_to_create()).as_string(cursor)
                cursor.execute(f"COMMENT ON SCHEMA {schema} IS {label}")
        steps = self._missing_steps(tables, lambda sql: cursor.execute(sql).fetchall())
        cursor.execute(";\n".join([*steps, "COMMIT"]))

    def _missing_steps(self, tables: list[str], query: Callable[[str], Rows]) -> list[str]:
        name = locations.hide_password(self._url)
        return migrations.missing_steps("postgres", name, tables, query)

    def _explain(self, error: psycopg.Error) -> StoreError:
        # Only the first line: the others quote the statement, with users' text in it.
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        if self._socket.open is None:
            what = f"could not be opened ({cause}). Check the URL, the server and the role's rights"
        elif self._socket.open.connection.closed:
            what = f"lost its connection ({cause}). Try again when the server is back"
        else:
            what = f"could not do what was asked: {cause}"
        return StoreError(f"The store {locations.hide_password(self._url)} {what}.")


@functools.lru_cache(1024)
def _schema_and_settings(url: str) -> tuple[str, tuple[str, ...]]:
    """The schema of a URL's tables, and the commands that open each of its batches."""
    schemas = locations.search_path(url)
    path = ", ".join('"{}"'.format(name.replace('"', '""')) for name in schemas)
    return schemas[0], (
        f"SET LOCAL search_path = {path}",
        f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'",
    )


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


def _send(
    cursor: psycopg.ClientCursor[Any], settings: Sequence[str], statements: Sequence[Statement]
) -> list[Rows]:
    commands = [
        (index, command)
        for index, statement in enumerate(statements)
        for command in _commands(cursor, index, statement)
    ]
    results: list[Rows] = [[] for _ in statements]
    if commands:
        cursor.execute("\n;".join([*settings, *(command for _, command in commands)]))
        for _ in settings:
            cursor.nextset()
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
