"""The built-in memory, kept in a store."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar, cast

from shirube._concurrency import off_loop
from shirube._options import check_number
from shirube.errors import ConfigError, MemoryStoreError, StoreError
from shirube.memory import ranking
from shirube.memory.notes import as_hit, as_note, conversation_number, new_notes, wording
from shirube.memory.protocol import (
    MemoryHit,
    Messages,
    Scrub,
    check_new_user,
    check_query,
    check_user,
    spoken,
    without_secrets,
)
from shirube.memory.ranking import Query
from shirube.memory.sentences import without_echoes, without_guesses
from shirube.messages import Message
from shirube.search import bm25, vectors
from shirube.search.embedder import Embed, Embedder
from shirube.store.graph_queue import QueuedMessage
from shirube.store.graph_sources import delete_turns
from shirube.store.notes import Note, Notes
from shirube.store.shared_trips import shared
from shirube.store.store import Store, default_store, resolve_store

T = TypeVar("T")

_SHORTLIST = 150
_ECHO_SOURCES = 60
_EMBEDDED_AT_ONCE = 256
# Work below these sizes takes about a millisecond, which is not worth a trip to another thread.
_INLINE_POSTINGS = 500
_INLINE_CHARS = 4_000


class LocalMemory:
    """Memory in a Shirube store, with no model or service to run. `memory=True` makes one.

    Args:
        store: A SQLite path, a `postgresql://` URL or a `Store`. By default it is the store of
            the first agent that this memory is given to, or else the process's in-memory one.
        embedder: Adds search by meaning. A function from a list of texts to a list of vectors,
            or the hub id or folder of an ONNX model such as `Xenova/all-MiniLM-L6-v2`. It can be
            added or changed at any time: stored notes are embedded as their users return.
        scrub: Rewrites each text before it is stored. The default takes out secrets.
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str] | None = None,
        embedder: Embed | str | os.PathLike[str] | None = None,
        *,
        scrub: Scrub = without_secrets,
    ) -> None:
        self._store = None if store is None else resolve_store(store)
        self._embedder = None if embedder is None else Embedder(embedder, MemoryStoreError)
        self._scrub = scrub

    @property
    def store(self) -> Store:
        """Where the notes are kept."""
        return self._store or default_store()

    async def add(
        self,
        *,
        messages: Messages,
        user_id: str,
        agent_id: str | None = None,
        run_id: str | None = None,
        session_id: str | None = None,
    ) -> None:
        """Remember what the user and the assistant said, with each `name` and `created_at`.

        The messages become neighbours, of each other and of those added before with the same
        `session_id`. A repeat is not stored again, but counts as said at the later time.

        Raises:
            MemoryStoreError: The store failed, and nothing was added; or the embedder did, and
                the notes are kept, to be embedded later.
        """
        stored, said = self._notes(check_new_user(user_id)), spoken(messages)
        if not said:
            return
        large = sum(len(message.text) for message in said) > _INLINE_CHARS
        notes = await _work(large, new_notes, said, self._scrub)
        conversation = conversation_number(session_id or "".join(note.digest for note in notes))
        with _as_memory_error():
            await stored.add(notes, conversation, agent_id, run_id)
            if self._embedder:
                await _embed_missing(self._embedder, stored, max(len(notes), _EMBEDDED_AT_ONCE))

    async def search(self, *, query: str, user_id: str, limit: int = 10) -> list[MemoryHit]:
        """This user's most relevant notes, best first. Each text begins with its speaker.

        Raises:
            MemoryStoreError: The store or the embedder failed. Finding nothing is an empty list.
        """
        check_number("limit", limit, whole=True)
        return [as_hit(*pair) for pair in await self._ranked(check_query(query), user_id, limit)]

    async def notes(self, *, user_id: str, limit: int = 100) -> list[MemoryHit]:
        """This user's notes, newest first."""
        check_number("limit", limit, whole=True)
        with _as_memory_error():
            return [*map(as_hit, await self._notes(user_id).newest(limit))]

    async def export(self, *, user_id: str) -> list[dict[str, Any]]:
        """All of this user's notes as JSON values, oldest first."""
        with _as_memory_error():
            notes = await self._notes(user_id).export()
        for note in notes:
            for key in ("first_said_at", "said_at"):
                note[key] = datetime.fromtimestamp(note[key], UTC).isoformat()
        return notes

    async def forget(self, *, user_id: str) -> None:
        """Delete this user's notes. A SQLite file is rewritten, so none of the bytes remain."""
        with _as_memory_error():
            await self._notes(user_id).forget()
            await self.store._db.submit(lambda connection: connection.erase_deleted())

    async def delete(self, id: str, *, user_id: str) -> bool:
        """Delete one of this user's notes, by a hit's `id`, and say whether there was one.

        The facts that came only from it go too, from a graph in the same store.
        """
        if not isinstance(id, str):
            raise ConfigError(f"delete() takes a hit's id, which is text, not {type(id).__name__}.")
        stored = self._notes(user_id)
        with _as_memory_error():
            note, runs = await stored.find(id)
            if note is None:
                return False
            # The facts go first, so that a failure leaves the note to try again with.
            if note.role == "user":
                await delete_turns(self.store._db, user_id, lambda all: _saying(note, runs, all))
            await stored.delete_sources(digests=[id])
        return True

    async def delete_from(
        self, *, user_id: str, run_ids: Collection[str] = (), session_id: str | None = None
    ) -> None:
        """Delete the notes that were said in these runs or this session, and nowhere else."""
        runs = [run_ids] if isinstance(run_ids, str) else run_ids
        with _as_memory_error():
            await self._notes(user_id).delete_sources(
                run_ids=[run_id for run_id in runs if run_id],
                conversations=[conversation_number(session_id)] if session_id else [],
            )

    # What follows is for `recall.py`.

    def _adopt(self, store: Store) -> None:
        self._store = self._store or store

    async def _standing(self, user_id: str, limit: int) -> tuple[list[Note], list[Note]]:
        return await self._notes(user_id).standing(limit)

    async def _news(self, messages: Sequence[Message], user_id: str) -> list[Message]:
        """A turn, less what the assistant only guessed or repeated."""
        news: list[Message] = []
        for message in messages:
            if message.role == "assistant":
                query = Query.parse(message.text)
                known = await self._search(query, self._notes(user_id), _ECHO_SOURCES, None)
                notes = [note for note, _ in known] + [*map(as_note, news)]
                large = len(message.text) + sum(len(note.text) for note in notes) > _INLINE_CHARS
                message = replace(message, content=await _work(large, _new_in, message.text, notes))
            news.append(message)
        return news

    async def _ranked(self, query: str, user_id: str, limit: int) -> list[tuple[Note, float]]:
        stored, size = self._notes(user_id), max(_SHORTLIST, 2 * limit)
        with _as_memory_error():
            return (await self._search(Query.parse(query), stored, size, self._embedder))[:limit]

    async def _search(
        self, query: Query, stored: Notes, size: int, embedder: Embedder | None
    ) -> list[tuple[Note, float]]:
        speakers = [f"@{term}" for term in query.terms]
        matches = await stored.match(query.terms, speakers, query.date_tags, 2 * size)
        large = sum(map(len, matches.postings.values())) > _INLINE_POSTINGS
        scores = await _work(large, ranking.index_scores, matches, size)
        if embedder and matches.notes and query.text.strip():
            subject = self._scrub(ranking.subject(query, matches))
            cosines = await _cosines(embedder, stored, subject, matches.notes)
            scores = ranking.with_meaning(scores, cosines)
        best = set(bm25.best(scores, size))
        if matches.all_notes is None:
            notes = await stored.at(best)
        else:
            notes = [note for note in matches.all_notes if note.place in best]
        large = sum(len(note.text) for note in notes) > 10 * _INLINE_CHARS
        return await _work(large, ranking.rank, query, matches, scores, notes)

    def _notes(self, user_id: str) -> Notes:
        return Notes(shared(self.store._db), check_user(user_id))


def _saying(note: Note, runs: set[str], turns: list[QueuedMessage]) -> list[QueuedMessage]:
    """The graph's turns that are this note. A turn that no fact cites has kept no text."""
    said = wording(note.text)

    def is_note(turn: QueuedMessage) -> bool:
        text = wording(turn.text)
        return (not text or said in text) if turn.run_id in runs else said == text

    per_run = Counter(turn.run_id for turn in turns)
    return [t for t in turns if is_note(t) or (t.run_id in runs and per_run[t.run_id] == 1)]


def _new_in(answer: str, known: Sequence[Note]) -> str:
    return without_echoes(without_guesses(answer), known)


async def _cosines(embedder: Embedder, stored: Notes, query: str, total: int) -> dict[int, float]:
    """How close the query is to each of the notes whose sketches are nearest to its own."""
    space = await embedder.space()
    sketches = await stored.sketches(space)
    if len(sketches) < total:
        await _embed_missing(embedder, stored, _EMBEDDED_AT_ONCE)
        sketches = await stored.sketches(space)
    (wanted,) = await embedder([query])
    near = await off_loop(vectors.nearest, wanted, sketches, 2 * _SHORTLIST)
    found = await stored.vectors(space, near)
    cosines: dict[int, float] = await off_loop(
        lambda: {place: vectors.cosine(wanted, vector) for place, vector in found.items()}
    )
    return cosines


async def _embed_missing(embedder: Embedder, stored: Notes, limit: int) -> None:
    space = await embedder.space()
    missing = await stored.unembedded(space, limit)
    for at in range(0, len(missing), _EMBEDDED_AT_ONCE):
        notes = missing[at : at + _EMBEDDED_AT_ONCE]
        embedded = await embedder([f"{n.name}: {n.text}" if n.name else n.text for n in notes])
        await stored.add_vectors(space, await off_loop(_packed, notes, embedded))


def _packed(notes: list[Note], embedded: list[list[float]]) -> dict[Note, tuple[bytes, bytes]]:
    return {n: (vectors.sketch(v), vectors.pack(v)) for n, v in zip(notes, embedded, strict=True)}


async def _work(large: bool, function: Callable[..., T], *args: Any) -> T:
    return cast(T, await off_loop(function, *args)) if large else function(*args)


@contextlib.contextmanager
def _as_memory_error() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise MemoryStoreError(f"Memory could not use its store. {error}") from error
