"""`Knowledge`: documents in a store, and the search over them."""

import asyncio
import contextvars
import copy
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from shirube._concurrency import off_loop
from shirube._options import check_number
from shirube.citations import Passage
from shirube.context import RunContext
from shirube.errors import ConfigError, StoreError
from shirube.knowledge import ranking, syncing
from shirube.knowledge.documents import is_address, new_document
from shirube.knowledge.folder import MAX_SOURCE_CHARS
from shirube.knowledge.formats import read_markdown
from shirube.knowledge.formats.blocks import Unreadable, one_line
from shirube.knowledge.syncing import FolderSync, SyncReport
from shirube.messages import Message
from shirube.search.embedder import Embed, Embedder
from shirube.search.query import Query
from shirube.store.knowledge import Change, Entry, KnowledgeBase, NewDocument, Snapshot, number_for
from shirube.store.store import Store, default_store, resolve_store

Audience: TypeAlias = str | Iterable[str] | None

_log = logging.getLogger("shirube.knowledge")


@dataclass(slots=True)
class _Kept:
    """What a process knows of an index in one database."""

    sketches: ranking.Sketches = field(default_factory=ranking.Sketches)
    synced: bool = False
    syncing: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = field(default_factory=dict)


class Knowledge:
    """Documents that an agent answers from. It needs no model, vector database or service.

    Args:
        path: A folder of Markdown, HTML, text, PDF and DOCX files, or one such file.
        store: A SQLite path, a `postgresql://` URL or a `Store`. By default it is the store of
            the agent that this is given to, or else the process's in-memory one.
        embedder: Adds search by meaning. A function from a list of texts to a list of vectors,
            or the hub id or folder of an ONNX model such as `Xenova/all-MiniLM-L6-v2`.
        name: Which of the store's indexes this is. By default it is `path`, as written.
        url: Gives the public address of a file, or `None`, from its path within the folder.
        audience: Gives the audiences that a run's caller may read, from its `RunContext`.
        untrusted: Strangers wrote these documents. They are masked, and a run that is given one
            needs approval for side effects, as after an untrusted tool's result.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        store: Store | str | os.PathLike[str] | None = None,
        embedder: Embed | str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        url: Callable[[str], str | Awaitable[str | None] | None] | None = None,
        audience: Callable[[RunContext[Any]], Audience | Awaitable[Audience]] | None = None,
        untrusted: bool = False,
    ) -> None:
        if path is not None and not (isinstance(path, str | os.PathLike) and os.fspath(path)):
            raise ConfigError(f"Knowledge takes the path of a folder, not {path!r}.")
        for option, value, of in (("url", url, "a file's path"), ("audience", audience, "ctx")):
            if value is not None and not callable(value):
                raise ConfigError(f"{option} must be a function of {of}, not {value!r}.")
        if name is not None:
            _check_label("name", name)
        self.path = None if path is None else Path(path).expanduser().absolute()
        self.untrusted = bool(untrusted)
        self._written_path = None if path is None else Path(path).as_posix()
        self._name = name
        self._store = None if store is None else resolve_store(store)
        self._has_own_store = store is not None
        self._embedder = None if embedder is None else Embedder(embedder, StoreError)
        self._url = url
        self._audience = audience
        # By database, since the copies that serve tenants share this.
        self._kept: WeakKeyDictionary[object, _Kept] = WeakKeyDictionary()

    @property
    def store(self) -> Store:
        """Where the index is kept."""
        return self._store or default_store()

    @property
    def name(self) -> str:
        """Which of the store's indexes this is."""
        # A relative path is the same on every replica, but not in one process that changes folder.
        path = self._written_path if self.store.persistent else self.path
        return self._name or str(path or "default")

    async def sync(self, on_progress: Callable[[int, int], object] | None = None) -> SyncReport:
        """Index the files that have changed, and remove those that are gone.

        Any number of processes may sync and search at once. A folder that is missing or empty
        leaves the index as it is.

        Args:
            on_progress: Called now and then with the work done so far, and the work in all.
                That is the files, and then any passages that need a vector.

        Raises:
            ConfigError: There is no such folder, and nothing is indexed.
            StoreError: The store or the embedder failed. What was done so far is kept.
        """
        if self.path is None:
            if self._embedder:
                await self._embed(self._embedder, None)
            return SyncReport()
        sync = FolderSync(
            self._base, self.path, url=self._url, untrusted=self.untrusted, on_progress=on_progress
        )
        return await sync.run(self._embedder)

    async def add(
        self,
        source: str,
        text: str,
        *,
        title: str | None = None,
        url: str | None = None,
        audience: Audience = None,
    ) -> None:
        """Index Markdown or plain text from elsewhere, in place of any with the same `source`.

        Raises:
            ConfigError: The text is too large or looks like an injection. Nothing has changed.
        """
        _check_label("source", source)
        if not isinstance(text, str) or not isinstance(title, str | None):
            raise ConfigError(f"The text and the title of {source!r} must be strings.")
        if url is not None and not is_address(url):
            raise ConfigError(f"url must begin with https://, http:// or /, and {url!r} does not.")
        self._store = self.store  # An agent that is given this later must not move the index.
        base, names = self._base, audience_names(audience)
        id = number_for(base.name, source, text, title or "", url or "", *names)
        old = (await base.entries([source])).get(source)
        if not old or old.id != id:
            entry = Entry(source, id, digest=None, url=url)
            new = await off_loop(self._document, entry, text, title, names)
            await syncing.apply(base, [Change(source, old, new)])
        if self._embedder:
            await self._embed(self._embedder, source)

    async def remove(self, source: str) -> bool:
        """Take a document out of the index, and say whether it was there."""
        _check_label("source", source)
        old = (await self._base.entries([source])).get(source)
        return bool(old and await syncing.apply(self._base, [Change(source, old, None)]))

    async def search(
        self,
        query: str,
        *,
        history: Sequence[Message | Mapping[str, Any]] = (),
        limit: int = 5,
        audience: Audience = None,
    ) -> list[Passage]:
        """The best passages first, from the documents with no audience or with one of these.

        Args:
            query: The question.
            history: The conversation before it, which counts for less.
            limit: The most passages to return.
            audience: One name or several.
        """
        if not isinstance(query, str):
            raise ConfigError(f"query must be text, not {type(query).__name__}.")
        check_number("limit", limit, whole=True)
        parsed = Query.parse(query, _messages(history))
        return await self._search(parsed, limit, audience_names(audience), self._embedder)

    # The private methods below are called by agents and by `Retrieval`.

    def _for_store(self, store: Store) -> "Knowledge":
        """This knowledge as a run in that store has it. A tenant's is in that tenant."""
        if self._has_own_store:
            return self._moved_to(self.store._beside(store, "This knowledge"))
        return self._moved_to(store) if store.tenant_name or self.store.tenant_name else self

    def _moved_to(self, store: Store) -> "Knowledge":
        if store is self._store:
            return self
        moved = copy.copy(self)
        moved._store = store
        return moved

    def _is_same(self, other: "Knowledge") -> bool:
        mine, theirs = ((k.path or k, k._name, k._audience, k.untrusted) for k in (self, other))
        return mine == theirs

    async def _sync_once(self) -> None:
        """Runs that start together share one sync, which goes on if they are cancelled."""
        kept, loop = self._kept_here, asyncio.get_running_loop()
        if kept.synced:
            return

        async def sync() -> None:
            try:
                for problem in (await self.sync()).problems:
                    _log.warning("In the knowledge %s, %s", self.name, problem)
                kept.synced = True
            finally:
                del kept.syncing[loop]

        if loop not in kept.syncing:
            # An empty context, or the shared sync would inherit the first run's lease.
            kept.syncing[loop] = loop.create_task(sync(), context=contextvars.Context())
        await asyncio.shield(kept.syncing[loop])

    async def _search(
        self, query: Query, limit: int, audience: Sequence[str], embedder: Embedder | None
    ) -> list[Passage]:
        base, sketches = self._base, self._kept_here.sketches
        scopes = base.scopes(["", *audience])
        space, wanted = "", None
        if embedder and query.text.strip():
            space, wanted = await embedder.space(), await embedder.of_query(query)

        def ranked(snapshot: Snapshot) -> list[Passage]:
            near = sketches.closeness(snapshot, scopes, space, wanted) if wanted else {}
            return ranking.search(snapshot, scopes, query, near, limit)

        return await base.read(ranked)

    @property
    def _kept_here(self) -> _Kept:
        return self._kept.setdefault(self.store._db, _Kept())

    @property
    def _base(self) -> KnowledgeBase:
        return KnowledgeBase(self.store._db, self.name)

    def _document(
        self, entry: Entry, text: str, title: str | None, audience: tuple[str, ...]
    ) -> NewDocument:
        try:
            content = read_markdown(text)
            title = one_line(title or "") or content.title
            content = replace(content, title=title, audience=audience or content.audience)
            new = new_document(entry, content, untrusted=self.untrusted)
            if new.entry.problem:
                raise Unreadable(new.entry.problem)
        except Unreadable as error:
            raise ConfigError(f"{entry.source!r} was not added. {error}") from None
        return new

    async def _embed(self, embedder: Embedder, source: str | None) -> None:
        missing = await self._base.unembedded(await embedder.space(), source)
        await syncing.embed(self._base, embedder, missing)


def resolve_knowledge(given: object, store: Store, known: Knowledge | None) -> Knowledge:
    """What an agent's `knowledge=` stands for. `known` is what it did, if the agent is a copy."""
    if isinstance(given, Knowledge):
        given._store = given._store or store
        return given._for_store(store)
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(f"knowledge= takes the path of a folder or a Knowledge, not {given!r}.")
    return (known or Knowledge(given))._moved_to(store)


def _check_label(name: str, value: object) -> None:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_SOURCE_CHARS:
        raise ConfigError(f"{name} must be text of 1 to {MAX_SOURCE_CHARS} characters.")


def audience_names(audience: object) -> tuple[str, ...]:
    """One name, several or `None`, as a sorted tuple."""
    given = () if audience is None else [audience] if isinstance(audience, str) else audience
    # A dict of flags would give all of its keys, whatever their values.
    names = [*given] if isinstance(given, Iterable) and not isinstance(given, Mapping) else [None]
    if not all(isinstance(name, str) for name in names):
        raise ConfigError(f"An audience is a name, a list of names or None, not {audience!r}.")
    return tuple(sorted({str(name).strip() for name in names} - {""}))


def _messages(history: Sequence[Message | Mapping[str, Any]]) -> list[Message]:
    try:
        return [m if isinstance(m, Message) else Message.from_dict(m) for m in history or ()]
    except (ValueError, TypeError) as error:
        raise ConfigError(f"history must be a list of messages: {error}.") from None
