"""SQLite: one thread writes, and a few others read from the write-ahead log's snapshots."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from shirube.errors import StoreError
from shirube.store import migrations, process, tenants
from shirube.store.database import Rows, Statement
from shirube.store.encoding import escape, unescape
from shirube.store.workers import LOCK_WAIT_SECONDS, Connection

_DAMAGED = "is damaged ({}). Restore a backup, or salvage it with the sqlite3 shell's .recover."
_CAUSES = {
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: "is damaged, or is not a SQLite file ({}). Check the path.",
    sqlite3.SQLITE_FULL: "could not be written: the disk is full ({}). Free some space.",
    sqlite3.SQLITE_IOERR: "could not be read or written ({}). Is the disk full, or failing?",
    sqlite3.SQLITE_BUSY: "stayed locked by another program ({}). Let that finish, or stop it.",
    sqlite3.SQLITE_READONLY: "is read-only ({}). Allow writing to the file and its folder.",
    sqlite3.SQLITE_CANTOPEN: "could not be opened ({}). Check the path and its permissions.",
}
_FAILURES = (sqlite3.Error, OSError, OverflowError)
_PAGE_BYTES = 4096
_TENANT_FILES_PER_THREAD = 16
_closing = threading.Lock()


class SqliteConnection(Connection):
    """A connection to a file."""

    def __init__(self, path: str, count: Callable[[Sequence[Statement]], None]) -> None:
        super().__init__()
        self._path = path
        self._count = count
        self._open: sqlite3.Connection | None = None
        self._tenants: dict[str, TenantConnection] = {}  # The least recently used comes first.

    def read(self, *statements: Statement) -> list[Rows]:
        return self._batch("BEGIN", statements)

    def write(self, *statements: Statement, durable: bool = False) -> list[Rows]:
        if not durable:
            return self._batch("BEGIN IMMEDIATE", statements)
        self._execute("PRAGMA synchronous = FULL")
        try:
            return self._batch("BEGIN IMMEDIATE", statements)
        finally:
            self._execute("PRAGMA synchronous = NORMAL")

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        self._execute("BEGIN IMMEDIATE" if write else "BEGIN")
        try:
            yield
            self._execute("COMMIT")
        finally:
            self._connected().rollback()

    def columns(self, table: str) -> list[str]:
        return [row[1] for row in self._execute(f"PRAGMA table_info({table})")]

    def scan(self, sql: str, size: int) -> Iterator[Rows]:
        try:
            cursor = self._connected().execute(sql)
            while rows := cursor.fetchmany(size):
                yield unescape(rows)
        except _FAILURES as error:
            raise self._explain(error) from error

    def erase_deleted(self) -> None:
        # `secure_delete` is not enough: it misses the copies left when rows moved between pages.
        self._execute("VACUUM")
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while self._execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if time.monotonic() > deadline:
                raise StoreError(
                    f"The rows are deleted, but another program is reading {self._path}, so their "
                    "bytes remain in it. Try again when that program has finished."
                )
            time.sleep(0.02)

    def for_tenant(self, tenant: tenants.Tenant) -> Connection:
        path = tenant.location
        assert path
        connection = self._tenants.pop(path, None) or TenantConnection(path, self._count, self)
        if len(self._tenants) >= _TENANT_FILES_PER_THREAD:
            self._tenants.pop(next(iter(self._tenants))).close()
        self._tenants[path] = connection
        connection.begin_job(tenant)
        return connection

    def close(self) -> None:
        while self._tenants:
            self._tenants.popitem()[1].close()
        if self._open:
            # Two connections that close at once would each leave the log for the other to fold in.
            with _closing:
                self._open.close()
            self._open = None

    def _batch(self, begin: str, statements: Sequence[Statement]) -> list[Rows]:
        self._count(statements)
        try:
            sqlite = self._open or self._connected()
            if sqlite.in_transaction:
                return [_run(sqlite, statement) for statement in statements]
            sqlite.execute(begin)
            try:
                results = [_run(sqlite, statement) for statement in statements]
                sqlite.execute("COMMIT")
            except BaseException:
                sqlite.rollback()
                raise
        except _FAILURES as error:
            raise self._explain(error) from error
        return results

    def _execute(self, sql: str) -> Rows:
        try:
            return self._connected().execute(sql).fetchall()
        except _FAILURES as error:
            raise self._explain(error) from error

    def _connected(self) -> sqlite3.Connection:
        if self._open is None:
            if sqlite3.sqlite_version_info < (3, 35):
                raise StoreError(
                    f"A store needs SQLite 3.35 or later, and this Python has "
                    f"{sqlite3.sqlite_version}. Use a newer build of Python, or PostgreSQL."
                )
            self._create_file()
            sqlite = sqlite3.connect(
                self._path,
                timeout=LOCK_WAIT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=256,
            )
            try:
                self._prepare(sqlite)
            except BaseException:
                sqlite.close()
                raise
            self._open = sqlite
        return self._open

    def _create_file(self) -> None:
        path = Path(self._path)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
        elif path.stat().st_size == 1:  # SQLite would take it for empty, and write over it.
            raise StoreError(f"The store {path} {_CAUSES[sqlite3.SQLITE_NOTADB].format('1 byte')}")
        # Closing any handle on a file drops all of the process's locks on it. Under the guard,
        # no other thread has yet gone on to take one.
        with process.guard, contextlib.suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)

    def _prepare(self, sqlite: sqlite3.Connection) -> None:
        # This check comes before any write, so a file that is refused is left as it was.
        behind = self._missing_steps(sqlite)
        _use_write_ahead_log(sqlite)
        sqlite.execute("PRAGMA synchronous = NORMAL")
        sqlite.execute("PRAGMA journal_size_limit = 16777216")
        if behind:
            sqlite.execute("BEGIN IMMEDIATE")
            for sql in self._missing_steps(sqlite):
                sqlite.execute(sql)
            sqlite.execute("COMMIT")

    def _missing_steps(self, sqlite: sqlite3.Connection) -> list[str]:
        tables = sqlite.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return migrations.missing_steps(
            "sqlite", self._path, [name for (name,) in tables], lambda q: list(sqlite.execute(q))
        )

    def _explain(self, error: Exception) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if isinstance(error, OSError):
            code = sqlite3.SQLITE_CANTOPEN
        cause = _CAUSES.get(code, "could not do what was asked: {}.")
        return StoreError(f"The store {self._path} {cause.format(error)}")


class TenantConnection(SqliteConnection):
    """A connection to a tenant's file, which another process may drop at any time."""

    _tenant: tenants.Tenant

    def __init__(
        self, path: str, count: Callable[[Sequence[Statement]], None], parent: Connection
    ) -> None:
        super().__init__(path, count)
        self.parent = parent
        self._file = Path(path)
        self._inode: int | None = None

    def begin_job(self, tenant: tenants.Tenant) -> None:
        """Let go of a file that has been deleted, which SQLite would go on using."""
        self._tenant = tenant
        with contextlib.suppress(OSError):
            if self._file.stat().st_ino == self._inode:
                tenant.found()
                return
        self.close()

    def _create_file(self) -> None:
        if not self._file.exists():
            label = self._tenant.label_to_create()
            assert self.parent
            self.parent.read()  # Creates the root's file, by which commands find the tenants.
            tenants.create_folder(self._file, label)
        self._inode = self._file.stat().st_ino
        self._tenant.found()


class MemoryConnection(SqliteConnection):
    """The only connection to a database in memory. `after_write` keeps it within its bound."""

    def __init__(
        self,
        count: Callable[[Sequence[Statement]], None],
        setup: Sequence[str],
        after_write: Callable[[Connection, Callable[[], int]], None],
    ) -> None:
        super().__init__(":memory:", count)
        self._setup = setup
        self._after_write = after_write

    def write(self, *statements: Statement, durable: bool = False) -> list[Rows]:
        results = super().write(*statements)
        if not self._connected().in_transaction:
            self._after_write(self, self._size)
        return results

    def erase_deleted(self) -> None:
        """Nothing is on disk."""

    def close(self) -> None:
        """Stay open: the connection is the data."""

    def __del__(self) -> None:
        if self._open:
            self._open.close()

    def _size(self) -> int:
        pages = self._execute("PRAGMA page_count")[0][0]
        return int(pages - self._execute("PRAGMA freelist_count")[0][0]) * _PAGE_BYTES

    def _create_file(self) -> None:
        """There is none."""

    def _prepare(self, sqlite: sqlite3.Connection) -> None:
        sqlite.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        for sql in ["PRAGMA temp_store = MEMORY", *self._missing_steps(sqlite), *self._setup]:
            sqlite.execute(sql)


class MemoryTenantConnection(MemoryConnection):
    """The only connection to a tenant in memory."""

    def __init__(
        self,
        tenant: tenants.Tenant,
        count: Callable[[Sequence[Statement]], None],
        setup: Sequence[str],
        after_write: Callable[[Connection, Callable[[], int]], None],
    ) -> None:
        super().__init__(count, setup, after_write)
        self._tenant = tenant

    def _batch(self, begin: str, statements: Sequence[Statement]) -> list[Rows]:
        if not self._tenant.exists:
            self._tenant.label_to_create()  # Raises if it has been dropped.
        self._tenant.found()
        return super()._batch(begin, statements)


def _run(sqlite: sqlite3.Connection, statement: Statement) -> Rows:
    sql, parameters, many, required, _ = statement
    if many and not required:
        sqlite.executemany(sql, map(escape, parameters))
        return []
    rows: Rows = []
    for values in parameters if many else (parameters,):
        cursor = sqlite.execute(sql, escape(values))
        found = cursor.fetchall()
        if required and not found and cursor.rowcount < 1:
            raise statement.unmet()
        rows += found
    return unescape(rows)


def _use_write_ahead_log(sqlite: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock as it does for others, so processes that race retry."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            sqlite.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
