"""All of long-term memory's SQL. See `migrations/memory.py` for the tables.

An add reads nothing first. Its opening statement locks the user's row, and the rest work out
places and totals in SQL, so adds from any number of processes simply take turns.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from shirube.store.database import Database, Rows, Statement
from shirube.store.migrations.memory import TABLES

POSITION_BITS = 21
CONVERSATION_BITS = 32  # 53 in all, so that a place survives as a JSON number.

_MAX_PARAMETERS = 500
_COLUMNS = "place, role, name, text, length, said_at, seq, digest"
_NEWEST_FIRST = "ORDER BY said_at DESC, seq DESC"

Posting: TypeAlias = tuple[int, int, int]
"""A note's place, how many times it holds a term, and its `seq`."""


class Note(NamedTuple):
    """One stored message. `said_at` and `seq` are those of its latest repeat."""

    place: int
    role: str
    name: str | None
    text: str
    length: int
    said_at: float
    seq: int
    digest: str = ""


class NewNote(NamedTuple):
    """A message to store. `terms` is what to index it under, and how many times each."""

    digest: str
    role: str
    name: str | None
    text: str
    length: int
    preference: bool
    said_at: float
    terms: Mapping[str, int]


class Matches(NamedTuple):
    """What one user's index holds for a query.

    Attributes:
        notes: How many notes the user has.
        length: Their total length in terms.
        postings: For each term asked for, the notes that hold it.
        present: Those of the probed terms that some note holds.
        tagged: The places of the newest notes that hold any of the tags asked for.
        all_notes: Every note of the user's, if they are so few that this is cheaper than a second
            round trip for the best.
    """

    notes: int
    length: int
    postings: dict[str, list[Posting]]
    present: set[str]
    tagged: set[int]
    all_notes: list[Note] | None = None


_ALL_IF_FEW = f"""
SELECT {_COLUMNS} FROM memory_notes WHERE user_id = ? ORDER BY place LIMIT coalesce(
    (SELECT notes FROM memory_users WHERE user_id = ? AND notes <= 50 AND length <= 2500), 0)"""

_LOCK_USER = """
INSERT INTO memory_users (user_id, notes, length, seq) VALUES (?, 0, 0, ?)
ON CONFLICT (user_id) DO UPDATE SET seq = memory_users.seq + excluded.seq"""

_COUNT_IF_NEW = """
UPDATE memory_users SET notes = notes + 1, length = length + ? WHERE user_id = ?
AND NOT EXISTS (SELECT 1 FROM memory_notes WHERE user_id = ? AND digest = ?)"""

_ADD_NOTE = """
INSERT INTO memory_notes (user_id, place, seq, digest, role, name, text, length, preference,
    first_said_at, said_at, agent_id, run_id)
VALUES (?,
    (SELECT COALESCE(MAX(place) + 1, ?) FROM memory_notes
        WHERE user_id = ? AND place BETWEEN ? AND ?),
    (SELECT seq - ? FROM memory_users WHERE user_id = ?),
    ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (user_id, digest) DO UPDATE SET said_at = excluded.said_at, seq = excluded.seq
    WHERE excluded.said_at >= memory_notes.said_at"""

_ADD_TERM = """
INSERT INTO memory_terms (user_id, term, place, times, seq)
SELECT user_id, ?, place, ?, seq FROM memory_notes WHERE user_id = ? AND digest = ?
ON CONFLICT (user_id, term, place) DO UPDATE SET seq = excluded.seq"""

_ADD_SOURCE = """
INSERT INTO memory_sources (user_id, digest, conversation, run_id) VALUES (?, ?, ?, ?)
ON CONFLICT DO NOTHING"""

_HOLD_USER = "UPDATE memory_users SET seq = seq WHERE user_id = ?"
_SOURCES = (
    "FROM memory_sources s WHERE s.user_id = memory_notes.user_id"
    " AND s.digest = memory_notes.digest"
)
_UNSOURCED = f"FROM memory_notes WHERE user_id = ? AND NOT EXISTS (SELECT 1 {_SOURCES})"

# Matching the text as well keeps a vector from outliving its note, or joining a newer one that
# took the place of a forgotten one.
_ADD_VECTOR = """
INSERT INTO memory_vectors (user_id, space, place, sketch, vector)
SELECT user_id, ?, place, ?, ? FROM memory_notes WHERE user_id = ? AND place = ? AND text = ?
ON CONFLICT DO NOTHING"""


class Notes:
    """One user's notes in a database."""

    def __init__(self, db: Database, user_id: str) -> None:
        self._db = db
        self._user = user_id

    async def runs_of(self, digests: Sequence[str]) -> dict[str, str]:
        """For each of these notes, a run in which it was said, if there was one."""
        if not digests:
            return {}
        sql = f"""
            SELECT digest, max(run_id) FROM memory_sources
            WHERE user_id = ? AND run_id <> '' AND digest IN ({_marks(digests)})
            GROUP BY digest"""
        return dict((await self._db.read(Statement(sql, (self._user, *digests))))[0])

    async def add(
        self, notes: Sequence[NewNote], conversation: int, agent_id: str | None, run_id: str | None
    ) -> None:
        """Append notes to a conversation, which is a number of `CONVERSATION_BITS` bits."""
        user = self._user
        first = conversation << POSITION_BITS
        last = first + (1 << POSITION_BITS) - 1
        distinct = {note.digest: note for note in notes}.values()
        counts = [(note.length, user, user, note.digest) for note in distinct]
        rows = [
            (
                *(user, first, user, first, last, len(notes) - number, user),
                *(note.digest, note.role, note.name, note.text, note.length, int(note.preference)),
                *(note.said_at, note.said_at, agent_id, run_id),
            )
            for number, note in enumerate(notes, 1)
        ]
        terms = [(*term, user, note.digest) for note in notes for term in note.terms.items()]
        sources = [(user, note.digest, conversation, run_id or "") for note in distinct]
        await self._db.write(
            Statement(_LOCK_USER, (user, len(notes))),
            Statement(_COUNT_IF_NEW, counts, many=True),
            Statement(_ADD_NOTE, rows, many=True),
            Statement(_ADD_TERM, terms, many=True),
            Statement(_ADD_SOURCE, sources, many=True),
        )

    async def match(
        self, terms: Sequence[str], probes: Sequence[str], tags: Sequence[str], most_tagged: int
    ) -> Matches:
        """Look a query up in the index, in one round trip."""
        user = self._user
        holding = "FROM memory_terms WHERE user_id = ? AND term"
        probes, tags = probes or [""], tags or [""]
        totals, few, present, tagged, *postings = await self._db.read(
            Statement("SELECT notes, length FROM memory_users WHERE user_id = ?", (user,)),
            Statement(_ALL_IF_FEW, (user, user)),
            Statement(
                f"SELECT column1 FROM (VALUES {_marks(probes, '(?)')}) AS probes"
                f" WHERE (SELECT 1 {holding} = column1 LIMIT 1) = 1",
                (*probes, user),
            ),
            Statement(
                f"SELECT place {holding} IN ({_marks(tags)}) ORDER BY seq DESC LIMIT ?",
                (user, *tags, most_tagged),
            ),
            *(Statement(f"SELECT place, times, seq {holding} = ?", (user, t)) for t in terms),
        )
        notes, length = totals[0] if totals else (0, 0)
        found = {term: rows for term, rows in zip(terms, postings, strict=True) if rows}
        return Matches(
            notes,
            length,
            postings=found,
            present={row[0] for row in present},
            tagged={row[0] for row in tagged},
            all_notes=[*map(Note._make, few)] if len(few) == notes else None,
        )

    async def at(self, places: Collection[int]) -> list[Note]:
        """The notes at these places. Empty places are passed over."""
        sql = f"SELECT {_COLUMNS} FROM memory_notes WHERE user_id = ?"
        return [*map(Note._make, await self._by_place(sql, (self._user,), places))]

    async def newest(self, limit: int) -> list[Note]:
        """The notes that were said last, newest first."""
        (rows,) = await self._db.read(self._newest("", limit))
        return [*map(Note._make, rows)]

    async def standing(self, limit: int) -> tuple[list[Note], list[Note]]:
        """The newest preferences, and the newest of all that the user said."""
        preferences, recent = await self._db.read(
            self._newest("AND preference = 1", limit), self._newest("AND role = 'user'", limit)
        )
        return [*map(Note._make, preferences)], [*map(Note._make, recent)]

    async def export(self) -> list[dict[str, Any]]:
        """Every note, oldest first."""
        columns = ("role", "name", "text", "first_said_at", "said_at", "agent_id", "run_id")
        sql = f"SELECT {', '.join(columns)} FROM memory_notes WHERE user_id = ?"
        (rows,) = await self._db.read(Statement(f"{sql} ORDER BY said_at, seq", (self._user,)))
        return [dict(zip(columns, row, strict=True)) for row in rows]

    async def forget(self) -> None:
        """Delete the notes and everything derived from them."""
        deletes = (f"DELETE FROM {t} WHERE user_id = ?" for t in (*TABLES, "memory_sources"))
        await self._db.write(*(Statement(sql, (self._user,)) for sql in deletes))

    async def find(self, digest: str) -> tuple[Note | None, set[str]]:
        """The note with this digest, and the runs in which it was said."""
        where, key = "WHERE user_id = ? AND digest = ?", (self._user, digest)
        notes, runs = await self._db.read(
            Statement(f"SELECT {_COLUMNS} FROM memory_notes {where}", key),
            Statement(f"SELECT run_id FROM memory_sources {where} AND run_id <> ''", key),
        )
        return Note._make(notes[0]) if notes else None, {run_id for (run_id,) in runs}

    async def delete_sources(
        self,
        *,
        digests: Collection[str] = (),
        run_ids: Collection[str] = (),
        conversations: Collection[int] = (),
    ) -> None:
        """Delete the sources that match any of these, and the notes that are left with none."""
        user = self._user
        chosen = {"digest": digests, "run_id": run_ids, "conversation": conversations}
        await self._db.write(
            Statement(_HOLD_USER, (user,)),
            *(
                Statement(
                    f"DELETE FROM memory_sources WHERE user_id = ? AND {key} IN ({_marks(some)})",
                    (user, *some),
                )
                for key, values in chosen.items()
                for some in _batches([*values])
            ),
            Statement(
                f"UPDATE memory_users SET notes = notes - (SELECT count(*) {_UNSOURCED}), length ="
                f" length - (SELECT coalesce(sum(length), 0) {_UNSOURCED}) WHERE user_id = ?",
                (user,) * 3,
            ),
            *(
                Statement(
                    f"DELETE FROM {t} WHERE user_id = ? AND place IN (SELECT place {_UNSOURCED})",
                    (user, user),
                )
                for t in ("memory_terms", "memory_vectors", "memory_notes")
            ),
            Statement("DELETE FROM memory_users WHERE user_id = ? AND notes = 0", (user,)),
        )

    async def unembedded(self, space: str, limit: int) -> list[Note]:
        """The newest notes that have no vector in this space."""
        sql = (
            f"SELECT {_COLUMNS} FROM memory_notes n WHERE user_id = ? AND NOT EXISTS (SELECT 1 FROM"
            " memory_vectors v WHERE v.user_id = n.user_id AND v.space = ? AND v.place = n.place)"
            f" {_NEWEST_FIRST} LIMIT ?"
        )
        (rows,) = await self._db.read(Statement(sql, (self._user, space, limit)))
        return [*map(Note._make, rows)]

    async def add_vectors(self, space: str, vectors: Mapping[Note, tuple[bytes, bytes]]) -> None:
        """Keep a sketch and a vector for each note that is still there."""
        rows = [(space, *pair, self._user, n.place, n.text) for n, pair in vectors.items()]
        await self._db.write(
            Statement(_HOLD_USER, (self._user,)),
            Statement(_ADD_VECTOR, rows, many=True),
        )

    async def sketches(self, space: str) -> list[tuple[int, bytes]]:
        """The place and sketch of every note that has one in this space."""
        sql = "SELECT place, sketch FROM memory_vectors WHERE user_id = ? AND space = ?"
        (rows,) = await self._db.read(Statement(sql, (self._user, space)))
        return rows

    async def vectors(self, space: str, places: Collection[int]) -> dict[int, bytes]:
        """The vectors of the notes at these places."""
        sql = "SELECT place, vector FROM memory_vectors WHERE user_id = ? AND space = ?"
        return dict(await self._by_place(sql, (self._user, space), places))

    def _newest(self, condition: str, limit: int) -> Statement:
        return Statement(
            f"SELECT {_COLUMNS} FROM memory_notes WHERE user_id = ? {condition}"
            f" {_NEWEST_FIRST} LIMIT ?",
            (self._user, limit),
        )

    async def _by_place(self, sql: str, parameters: Sequence[str], places: Collection[int]) -> Rows:
        if not places:
            return []
        batches = await self._db.read(
            *(
                Statement(f"{sql} AND place IN ({_marks(batch)})", (*parameters, *batch))
                for batch in _batches(sorted(places))
            )
        )
        return [row for rows in batches for row in rows]


def _marks(values: Collection[object], mark: str = "?") -> str:
    return ", ".join([mark] * len(values))


def _batches(values: Sequence[object]) -> Iterator[Sequence[object]]:
    return (values[at : at + _MAX_PARAMETERS] for at in range(0, len(values), _MAX_PARAMETERS))
