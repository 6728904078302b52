"""All of knowledge's SQL. See `migrations/knowledge.py` for the tables.

A document changes within one batch, which requires that it still is as the writer last saw it.
A search reads from one snapshot. So no reader sees part of a version, and no writer holds a lock
between round trips.
"""

import hashlib
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from shirube.store.database import Rows, Statement
from shirube.store.migrations.knowledge import TABLES
from shirube.store.workers import Connection, ThreadedDatabase

T = TypeVar("T")

Key: TypeAlias = tuple[int, int]
"""A passage's document, and its position there."""

_ROWS_A_STATEMENT = 400
_OF_BASE = "user_id = '' AND name = ?"


class Entry(NamedTuple):
    """A document's row. `digest` is `None` if it is not from a file."""

    source: str
    id: int
    digest: str | None
    problem: str | None = None
    title: str = ""
    url: str | None = None
    restricted: int = 0
    passages: int = 0
    length: int = 0


class NewPassage(NamedTuple):
    """`postings` gives each term's impact, and how many times the passage holds it."""

    text: str
    heading: str | None
    page: int | None
    terms: Sequence[str]
    postings: Mapping[str, tuple[int, int]]


class NewDocument(NamedTuple):
    """A version to store. With `passages=None` it could not be read, and the last one stays."""

    entry: Entry
    audience: Sequence[str] = ()
    passages: Sequence[NewPassage] | None = None


class Change(NamedTuple):
    """A document as it was last seen, and as it is to be. `None` is no document."""

    source: str
    old: Entry | None
    new: NewDocument | None


class Counts(NamedTuple):
    """How many passages and documents hold a term. Of a scope's totals, also their length."""

    passages: int = 0
    documents: int = 0
    length: int = 0


class StoredPassage(NamedTuple):
    """A passage, with its document's fields."""

    text: str
    heading: str | None
    page: int | None
    terms: str
    source: str
    title: str
    url: str | None
    restricted: int
    document_length: int


def number_for(*parts: str) -> int:
    """A hash that fits a signed 64-bit column."""
    digest = hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


async def base_names(db: ThreadedDatabase) -> list[str]:
    """The names of the knowledge bases that have a document."""
    [rows] = await db.read(Statement("SELECT DISTINCT name FROM knowledge_documents ORDER BY name"))
    return [name for (name,) in rows]


async def copy_all(source: ThreadedDatabase, target: ThreadedDatabase) -> None:
    """Copy every knowledge base, from one snapshot. A row that `target` already has stays."""

    def read(connection: Connection) -> list[Statement]:
        inserts = []
        with connection.transaction(write=False):
            for table in TABLES:
                columns = connection.columns(table)
                names, marks = ", ".join(columns), ", ".join("?" * len(columns))
                [rows] = connection.read(Statement(f"SELECT {names} FROM {table}"))
                sql = f"INSERT INTO {table} ({names}) VALUES ({marks}) ON CONFLICT DO NOTHING"
                inserts += [Statement(sql, rows, many=True)] if rows else []
        return inserts

    if inserts := await source.submit_read(read):
        await target.write(*inserts)


class KnowledgeBase:
    """The documents of one name in a database."""

    def __init__(self, db: ThreadedDatabase, name: str) -> None:
        self._db = db
        self.name = name

    def scopes(self, audiences: Collection[str]) -> list[int]:
        """The scopes of these audiences. That of '' has the documents with none."""
        return [number_for(self.name, audience) for audience in audiences]

    async def entries(self, sources: Sequence[str] | None = None) -> dict[str, Entry]:
        """The documents with these sources, or all of them."""
        sql = f"SELECT {', '.join(Entry._fields)} FROM knowledge_documents WHERE {_OF_BASE}"
        reads = [Statement(sql, (self.name,))]
        if sources is not None:
            reads = [Statement(f"{sql} AND source = ?", (self.name, each)) for each in sources]
        return {row[0]: Entry(*row) for rows in await self._db.read(*reads) for row in rows}

    def statements(self, changes: Sequence[Change]) -> list[Statement]:
        """The batch that makes these changes. It raises `Conflict` if any `old` is out of date."""
        batch = [self._lock()]
        added: list[NewDocument] = []
        for source, old, new in changes:
            batch.append(self._require(source, old))
            if old and new and new.passages is None:
                sql = f"UPDATE knowledge_documents SET digest = ?, problem = ? WHERE {_OF_BASE}"
                values = (new.entry.digest, new.entry.problem, self.name, source)
                batch.append(Statement(f"{sql} AND source = ?", values))
                continue
            batch += _deletion(old) if old else ()
            added += [new] if new else ()
        return batch + self._insertion(added)

    async def write(self, statements: Sequence[Statement]) -> None:
        """Run a batch from `statements`."""
        await self._db.write(*statements)

    async def read(self, work: "Callable[[Snapshot], T]") -> T:
        """Run `work` on one of the database's threads, with a view that does not change."""

        def within_transaction(connection: Connection) -> T:
            with connection.transaction(write=False):
                return work(Snapshot(connection, self.name))

        return await self._db.submit_read(within_transaction)

    async def unembedded(self, space: str, source: str | None = None) -> list[Key]:
        """The passages, of one document or of all, that have no vector in this space."""
        sql = f"""SELECT d.id, p.position FROM knowledge_documents d
            CROSS JOIN knowledge_passages p WHERE p.document = d.id AND d.user_id = ''
            AND d.name = ? {"" if source is None else "AND d.source = ?"}
            AND NOT EXISTS (SELECT 1 FROM knowledge_vectors v
                WHERE v.document = p.document AND v.space = ? AND v.position = p.position)"""
        values = (self.name, space) if source is None else (self.name, source, space)
        return (await self._db.read(Statement(sql, values)))[0]

    async def add_vectors(self, space: str, vectors: Mapping[Key, tuple[bytes, bytes]]) -> None:
        """Keep a sketch and a vector for each passage that is still there."""
        sql = """INSERT INTO knowledge_vectors (document, space, position, sketch, vector)
            SELECT document, ?, position, ?, ? FROM knowledge_passages
            WHERE document = ? AND position = ? ON CONFLICT DO NOTHING"""
        rows = [(space, *pair, *key) for key, pair in vectors.items()]
        await self._db.write(self._lock(), Statement(sql, rows, many=True))

    def _lock(self) -> Statement:
        return Statement(
            "INSERT INTO knowledge_bases (name, version) VALUES (?, ?)"
            " ON CONFLICT (user_id, name) DO UPDATE SET version = excluded.version",
            (self.name, uuid.uuid4().hex),
        )

    def _require(self, source: str, old: Entry | None) -> Statement:
        row = f"SELECT 1 FROM knowledge_documents WHERE {_OF_BASE} AND source = ?"
        if old is None:
            sql = f"SELECT 1 WHERE NOT EXISTS ({row})"
            return Statement(sql, (self.name, source), required=True)
        values = (self.name, source, old.id, old.digest or "")
        return Statement(f"{row} AND id = ? AND coalesce(digest, '') = ?", values, required=True)

    def _insertion(self, documents: Sequence[NewDocument]) -> list[Statement]:
        audiences: Rows = []
        passages: Rows = []
        postings: Rows = []
        counts: dict[tuple[int, str], list[int]] = {}
        for entry, audience, parts in documents:
            if not parts:
                continue
            holding = Counter(term for part in parts for term in part.postings)
            for scope in self.scopes(audience or [""]):
                audiences.append((entry.id, scope))
                for term, times in [*holding.items(), ("", len(parts))]:
                    count = counts.setdefault((scope, term), [0, 0, 0])
                    count[0] += times
                    count[1] += 1
                counts[scope, ""][2] += entry.length
                postings += (
                    (scope, term, impact, entry.id, position, times)
                    for position, part in enumerate(parts)
                    for term, (impact, times) in part.postings.items()
                )
            passages += (
                (entry.id, position, part.heading, part.page, " ".join(part.terms), part.text)
                for position, part in enumerate(parts)
            )
        entries = [(self.name, *document.entry) for document in documents]
        return [
            _insert("documents", f"name, {', '.join(Entry._fields)}", entries),
            _insert("audiences", "document, scope", audiences),
            _insert("passages", "document, position, heading, page, terms, text", passages),
            _insert("postings", "scope, term, impact, document, position, times", sorted(postings)),
            *_adding_counts([(*key, *count) for key, count in sorted(counts.items())]),
        ]


class Snapshot:
    """A knowledge base at one moment. Its methods block."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._name = name

    def version(self) -> str | None:
        """It differs after any write."""
        sql = f"SELECT version FROM knowledge_bases WHERE {_OF_BASE}"
        [rows] = self._connection.read(Statement(sql, (self._name,)))
        return rows[0][0] if rows else None

    def counts(self, scopes: Sequence[int], terms: Sequence[str]) -> dict[str, dict[int, Counts]]:
        """For each term that is held, its counts in each scope. The term '' gives the totals."""
        sql = (
            "SELECT term, scope, passages, documents, length FROM knowledge_terms"
            f" WHERE scope = ? AND term IN ({', '.join('?' * len(terms))})"
        )
        found: dict[str, dict[int, Counts]] = {}
        for rows in self._connection.read(*(Statement(sql, (scope, *terms)) for scope in scopes)):
            for term, scope, *count in rows:
                found.setdefault(term, {})[scope] = Counts(*count)
        return found

    def postings(self, wanted: Sequence[tuple[int, str, int]]) -> list[Rows]:
        """For each scope, term and limit: the best passages' document, position, impact, times."""
        sql = (
            "SELECT document, position, impact, times FROM knowledge_postings"
            " WHERE scope = ? AND term = ? ORDER BY impact DESC, document DESC, position DESC"
            " LIMIT ?"
        )
        return self._connection.read(*(Statement(sql, each) for each in wanted))

    def passages(self, keys: Collection[Key]) -> dict[Key, StoredPassage]:
        """Those of the passages that exist."""
        rows = self._by_key(
            """SELECT p.document, p.position, p.text, p.heading, p.page, p.terms, d.source, d.title,
                d.url, d.restricted, d.length
            FROM {keys} CROSS JOIN knowledge_passages p CROSS JOIN knowledge_documents d
            WHERE p.document = k.column1 AND p.position = k.column2 AND d.id = p.document""",
            keys,
        )
        return {row[:2]: StoredPassage(*row[2:]) for row in rows}

    def sketches(self, scope: int, space: str) -> Rows:
        """The document, position and sketch of each of a scope's passages that has one."""
        sql = """SELECT v.document, v.position, v.sketch
            FROM knowledge_audiences a CROSS JOIN knowledge_vectors v
            WHERE a.scope = ? AND v.document = a.document AND v.space = ? ORDER BY 1, 2"""
        return self._connection.read(Statement(sql, (scope, space)))[0]

    def vectors(self, space: str, keys: Collection[Key]) -> dict[Key, bytes]:
        """The vectors of these passages."""
        rows = self._by_key(
            """SELECT v.document, v.position, v.vector FROM {keys} CROSS JOIN knowledge_vectors v
            WHERE v.document = k.column1 AND v.position = k.column2 AND v.space = ?""",
            keys,
            space,
        )
        return {row[:2]: row[2] for row in rows}

    def _by_key(self, sql: str, keys: Collection[Key], *more: str) -> Rows:
        reads = [
            Statement(sql.format(keys=f"(VALUES {marks}) AS k"), (*values, *more))
            for marks, values in _value_lists(sorted(keys))
        ]
        return [row for rows in self._connection.read(*reads) for row in rows]


def _deletion(old: Entry) -> list[Statement]:
    held = "SELECT scope, term FROM knowledge_postings WHERE document = ?"
    scopes = "SELECT scope FROM knowledge_audiences WHERE document = ?"
    return [
        Statement(
            f"""UPDATE knowledge_terms SET passages = passages - gone.n, documents = documents - 1
            FROM (SELECT scope, term, count(*) AS n FROM ({held}) h GROUP BY scope, term) gone
            WHERE knowledge_terms.scope = gone.scope AND knowledge_terms.term = gone.term""",
            (old.id,),
        ),
        Statement(
            f"""UPDATE knowledge_terms SET passages = passages - ?, documents = documents - 1,
            length = length - ? WHERE term = '' AND scope IN ({scopes})""",
            (old.passages, old.length, old.id),
        ),
        Statement(
            f"DELETE FROM knowledge_terms WHERE passages = 0 AND (scope, term) IN ({held})",
            (old.id,),
        ),
        *(
            Statement(f"DELETE FROM knowledge_{table} WHERE document = ?", (old.id,))
            for table in ("postings", "vectors", "passages", "audiences")
        ),
        Statement("DELETE FROM knowledge_documents WHERE id = ?", (old.id,)),
    ]


def _insert(table: str, columns: str, rows: Sequence[Sequence[Any]]) -> Statement:
    marks = ", ".join("?" * (columns.count(",") + 1))
    return Statement(f"INSERT INTO knowledge_{table} ({columns}) VALUES ({marks})", rows, many=True)


def _adding_counts(rows: Rows) -> Iterator[Statement]:
    sums = ", ".join(f"{c} = knowledge_terms.{c} + excluded.{c}" for c in Counts._fields)
    for marks, values in _value_lists(rows):
        yield Statement(
            f"INSERT INTO knowledge_terms (scope, term, passages, documents, length) VALUES {marks}"
            f" ON CONFLICT (scope, term, user_id) DO UPDATE SET {sums}",
            values,
        )


def _value_lists(rows: Sequence[Sequence[Any]]) -> Iterator[tuple[str, list[Any]]]:
    """The marks and parameters of `VALUES` lists that together hold these rows."""
    for at in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[at : at + _ROWS_A_STATEMENT]
        row = f"({', '.join('?' * len(some[0]))})"
        yield ", ".join([row] * len(some)), [value for each in some for value in each]
