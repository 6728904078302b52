"""Brings the index into line with a folder.

Each batch of documents is committed alone, so a sync that is killed loses only the batch in hand,
and one that finds its work done by another replica passes over it.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shirube._concurrency import off_loop, settle
from shirube.errors import ConfigError
from shirube.knowledge.documents import is_address, new_document, searchable
from shirube.knowledge.folder import list_documents
from shirube.knowledge.formats import read_file
from shirube.knowledge.formats.blocks import Unreadable
from shirube.search import vectors
from shirube.search.embedder import Embedder
from shirube.store.database import Conflict
from shirube.store.knowledge import Change, Entry, Key, KnowledgeBase, NewDocument, number_for

MAX_FILE_BYTES = 50 * 2**20
# Part of every digest. Raising it has files read again, after a change in how they are cut.
READING_VERSION = 1

_PASSAGES_A_BATCH = 1_000
_FILES_A_BATCH = 200
_EMBEDDED_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class SyncReport:
    """What a sync did. Changes that another replica made first are not listed.

    Attributes:
        added: The sources of the documents that are new.
        updated: Those that have changed.
        removed: Those that are gone.
        problems: A line for each file that is not indexed as it stands: its source, and why.
    """

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class FolderSync:
    """One sync of a folder."""

    def __init__(
        self,
        base: KnowledgeBase,
        root: Path,
        *,
        url: Callable[[str], object] | None,
        untrusted: bool,
        on_progress: Callable[[int, int], object] | None,
    ) -> None:
        self._base = base
        self._root = root
        self._url = url
        self._untrusted = untrusted
        self._on_progress = on_progress
        self._report = SyncReport()
        self._problems: dict[str, str] = {}

    async def run(self, embedder: Embedder | None) -> SyncReport:
        """Index what has changed, remove what is gone, and embed what has no vector."""
        # In this order, a file that another replica indexes meanwhile is never taken to be gone.
        known = await self._base.entries()
        listing = await off_loop(list_documents, self._root)
        self._problems |= listing.problems
        if listing.files:
            await self._index(listing.files, known)
            gone = [e for e in known.values() if e.digest and listing.is_gone(e.source)]
            for at in range(0, len(gone), _FILES_A_BATCH):
                some = gone[at : at + _FILES_A_BATCH]
                await self._apply([Change(entry.source, entry, None) for entry in some])
        elif await off_loop(self._root.exists):
            self._problems[str(self._root)] = "It holds no documents, so the index is unchanged."
        elif known:
            self._problems[str(self._root)] = "It is missing, so the index is unchanged."
        else:
            raise ConfigError(f"There is no folder {self._root}. Check the path of the knowledge.")
        if embedder:
            missing, files = await self._base.unembedded(await embedder.space()), len(listing.files)
            for at in range(0, len(missing), _EMBEDDED_AT_ONCE):
                await self._progress(files + at, files + len(missing))
                await embed(self._base, embedder, missing[at : at + _EMBEDDED_AT_ONCE])
            await self._progress(files + len(missing), files + len(missing))
        self._report.problems.extend(f"{at}: {what}" for at, what in sorted(self._problems.items()))
        return self._report

    async def _index(self, files: Mapping[str, Path], known: Mapping[str, Entry]) -> None:
        urls = {source: await self._address(source) for source in files} if self._url else {}
        waiting, done = iter(files.items()), 0
        await self._progress(0, len(files))
        while done < len(files):
            count, changes = await off_loop(self._read_batch, waiting, known, urls)
            await self._apply(changes)
            await self._progress(done := done + count, len(files))

    async def _address(self, source: str) -> str | None:
        url = await settle(self._url(source)) if self._url else None
        if url and not is_address(url):
            raise ConfigError(
                f"url= gave {url!r} for {source}. It must give None, or an address that begins "
                "with https://, http:// or /."
            )
        return str(url) if url else None

    def _read_batch(
        self,
        waiting: Iterator[tuple[str, Path]],
        known: Mapping[str, Entry],
        urls: Mapping[str, str | None],
    ) -> tuple[int, list[Change]]:
        """Take files until a batch is full. Returns how many, and the changes among them."""
        changes: list[Change] = []
        count = passages = 0
        for source, path in waiting:
            count += 1
            old = known.get(source)
            try:
                new = self._read(source, path, old, urls.get(source))
            except OSError as error:
                self._problems[source] = _explained(f"It cannot be read: {error.strerror}.", old)
                continue
            except (Unreadable, ConfigError) as error:  # Not stored, so the next sync tries again.
                self._problems[source] = _explained(str(error), old)
                continue
            entry = new.entry if new else old
            if entry and entry.problem:
                self._problems[source] = entry.problem
            if new:
                changes.append(Change(source, old, new))
                passages += new.entry.passages
            if passages >= _PASSAGES_A_BATCH or len(changes) >= _FILES_A_BATCH:
                break
        return count, changes

    def _read(
        self, source: str, path: Path, old: Entry | None, url: str | None
    ) -> NewDocument | None:
        """The file's new version, or `None` if it is as it was."""
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Unreadable(f"It is too large: over {MAX_FILE_BYTES >> 20} MiB. Split it.")
        data = path.read_bytes()
        digest = hashlib.sha256(ascii((READING_VERSION, url, self._untrusted)).encode())
        digest.update(data)
        if old and old.digest == digest.hexdigest():
            return None
        id = number_for(self._base.name, source, digest.hexdigest())
        entry = Entry(source, id, digest.hexdigest(), url=url)
        try:
            content = read_file(data, path.suffix.lower())
            return new_document(entry, content, untrusted=self._untrusted)
        except Unreadable as error:
            return NewDocument(entry._replace(problem=_explained(str(error), old)))

    async def _apply(self, changes: Sequence[Change]) -> None:
        for source, old, new in await apply(self._base, changes):
            had, has = bool(old and old.passages), bool(new and new.passages)
            if has:
                (self._report.updated if had else self._report.added).append(source)
            elif had and not (new and new.passages is None):
                self._report.removed.append(source)

    async def _progress(self, done: int, total: int) -> None:
        if self._on_progress:
            await settle(self._on_progress(done, total))


def _explained(problem: str, kept: Entry | None) -> str:
    return f"{problem} Its last version stays in the index." if kept and kept.passages else problem


async def apply(base: KnowledgeBase, changes: Sequence[Change]) -> Sequence[Change]:
    """Write the changes, and return those that no other writer had made first."""
    while changes:
        try:
            await base.write(await off_loop(base.statements, changes))
            break
        except Conflict:
            now = await base.entries([change.source for change in changes])
            current = (change._replace(old=now.get(change.source)) for change in changes)
            changes = [change for change in current if _is_needed(change)]
    return changes


def _is_needed(change: Change) -> bool:
    _, old, new = change
    if old is None or new is None:
        return bool(old or new)
    return old.digest != new.entry.digest if new.entry.digest else old.id != new.entry.id


async def embed(base: KnowledgeBase, embedder: Embedder, keys: Sequence[Key]) -> None:
    """Give these passages their vectors."""
    for at in range(0, len(keys), _EMBEDDED_AT_ONCE):
        some = keys[at : at + _EMBEDDED_AT_ONCE]
        if found := await base.read(lambda snapshot: snapshot.passages(some)):  # noqa: B023
            made = await embedder([searchable(p.title, p.heading, p.text) for p in found.values()])
            packed = await off_loop(_packed, made)
            await base.add_vectors(await embedder.space(), dict(zip(found, packed, strict=True)))


def _packed(made: list[list[float]]) -> list[tuple[bytes, bytes]]:
    return [(vectors.sketch(vector), vectors.pack(vector)) for vector in made]
