"""`GraphRuntime`: users' graphs in a store, and the workers that keep them."""

import contextlib
import os
import time
import uuid
import weakref
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from shirube._concurrency import daemon_loop, in_background
from shirube._options import check_id
from shirube._secrets import strip_secrets
from shirube.errors import ConfigError
from shirube.graph import recall
from shirube.graph.names import USER
from shirube.graph.pipeline import Pipeline
from shirube.graph.relations import SINGLE_VALUED
from shirube.graph.settings import Extractor, Settings
from shirube.graph.telemetry import Listener
from shirube.graph.updater import GraphUpdater
from shirube.graph.values import EARLIEST, LATEST, Fact, GraphStats
from shirube.graph.workers import GraphWorkers
from shirube.messages import Message, timestamp
from shirube.model.chain import FallbackChain
from shirube.providers import Provider
from shirube.store import Store, process
from shirube.store.database import Conflict
from shirube.store.graph import Link, Source
from shirube.store.graph_queue import QueuedMessage, insert_turn
from shirube.store.graph_sources import delete_turns
from shirube.store.store import resolve_store
from shirube.traces import Trace

_YEAR = 365 * 86_400
_EPOCH = datetime.fromtimestamp(0, UTC)

live: weakref.WeakValueDictionary[int, "GraphRuntime"] = weakref.WeakValueDictionary()


class GraphRuntime:
    """A knowledge graph for each user, built in the background from what they say.

    It may be used from any thread and event loop. Durations are in seconds.

    Args:
        store: A SQLite path, a `postgresql://` URL or a `Store`. By default, that of the first
            agent attached, or else the in-memory one.
        extractor: `"model"`, `"rules"`, or a function from a turn's text to a list of `Finding`.
            `"model"` uses the rules when there is no model or its reply is unusable.
        model: The extractor's model. With none of `model`, `provider`, `api_key` and `base_url`,
            which are as on `Agent`, it is that of the first agent attached.
        on_event: Called with the workers' `GraphUpdated` events, on their thread.
        extract_interval: How long turns gather into a batch before they are read.
        relate_interval: How long findings gather before they become edges.
        maintain_interval: The least time between rounds of merging, decay and pruning.
        half_life: The time in which a fact that is not repeated loses half of its confidence.
        prune_below: A fact with less confidence than this is deleted.
        single_valued: The relations in which a newer value ends the older one.
        max_retries: How often a failed job is tried again before it is set aside.
        timeout: The longest that the extraction of one batch may take.
        lease: How long after a process dies others take over the jobs that it had begun.
        max_context_chars: The most that `context_for` returns.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Store | None = None,
        *,
        extractor: Extractor = "model",
        model: str | None = None,
        provider: Provider | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        on_event: Listener | None = None,
        extract_interval: float = 2,
        relate_interval: float = 0.5,
        maintain_interval: float = 60,
        half_life: float = _YEAR,
        prune_below: float = 0.1,
        single_valued: Collection[str] = SINGLE_VALUED,
        max_retries: int = 3,
        timeout: float = 120,
        lease: float = 10,
        max_context_chars: int = 2000,
    ) -> None:
        settings = Settings(
            extractor=extractor,
            extract_interval=extract_interval,
            relate_interval=relate_interval,
            maintain_interval=maintain_interval,
            half_life=half_life,
            prune_below=prune_below,
            max_retries=max_retries,
            timeout=timeout,
            lease=lease,
            max_context_chars=max_context_chars,
            single_valued=single_valued,
        )
        if on_event is not None and not callable(on_event):
            raise ConfigError(f"on_event must be a function, not {on_event!r}.")
        has_model = model or provider or api_key or base_url
        models = FallbackChain.build(model, provider, api_key, base_url) if has_model else None
        self._pipeline = Pipeline(settings, None if store is None else resolve_store(store), models)
        self._on_event = on_event  # `GraphTelemetry` holds it only weakly.
        self._workers: GraphWorkers | None = None
        self._stopped = False
        self._adopt(None, None, on_event)
        live[id(self)] = self

    @property
    def store(self) -> Store:
        """Where the graphs are kept."""
        return self._pipeline.store

    @property
    def stats(self) -> GraphStats:
        """Jobs, failures and the workers' tokens, in this process so far."""
        return self._pipeline.telemetry.stats

    @property
    def traces(self) -> list[Trace]:
        """The workers' latest 200 steps, oldest first."""
        return list(self._pipeline.telemetry.traces.copy())

    def start(self) -> None:
        """Start the workers, which `add` also does. No event loop need be running."""
        self._stopped = False
        self._ensure_workers().wake()

    async def stop(self) -> None:
        """Stop the workers. Queued turns stay in the store: `flush` first to finish them."""
        self._stopped = True
        if self._workers:
            await in_background(self._ensure_workers().stop())

    async def flush(self) -> None:
        """Finish every turn queued so far, retries included. For tests and shutdown."""
        await in_background(self._ensure_workers().flush())

    async def add(
        self,
        messages: Iterable[Message | Mapping[str, Any]],
        user_id: str,
        run_id: str | None = None,
        session_id: str | None = None,
    ) -> int:
        """Queue the user's own messages, and return how many. Other roles' are ignored.

        They are in the store when this returns. A `run_id` that was added before adds nothing.
        """
        check_id("user_id", user_id)
        turns = _turns(messages, user_id, run_id, session_id)
        if not turns:
            return 0
        self._adopt(self.store, None, None)  # An agent attached later must not move the graph.
        workers, self._stopped = self._ensure_workers(), False
        workers.wake(queued=True)  # From now on, other runtimes leave its turns to it.
        try:
            count = await self._pipeline.queue.add(turns, workers.id)
        finally:
            workers.wake(queued=True)  # The write goes through even if its caller is cancelled.
        self._pipeline.telemetry.count_queued(count)
        return count

    async def context_for(self, query: str, user_id: str) -> str:
        """Facts for a prompt, as a block that is marked as data, or "" if there are none.

        They are those within two hops of what `query` names, and the user's strongest.
        """
        graph = self._pipeline.graph(_user(user_id))
        if not isinstance(query, str):
            raise ConfigError(f'query must be text, or "" for no subject, not {query!r}.')
        if not self._stopped and not self._ensure_workers().started:
            self.start()  # An earlier process may have left work.
        return await recall.context_for(graph, query, self._pipeline.settings.max_context_chars)

    async def facts(self, user_id: str, *, history: bool = False) -> list[Fact]:
        """The facts that hold now, oldest first. With `history`, also those that have ended."""
        rows = await self._pipeline.graph(_user(user_id)).sourced(history=history)
        return [_fact(link, source) for link, source in rows]

    async def forget(self, user_id: str) -> None:
        """Delete a user's graph and queued turns. Work in progress on them comes to nothing.

        A SQLite file is rewritten, so that none of the bytes remain.
        """
        await self._pipeline.graph(_user(user_id)).forget()
        self._forget_traces(user_id)
        await self.store._db.submit(lambda connection: connection.erase_deleted())

    async def delete_from(
        self, *, user_id: str, run_ids: Collection[str] = (), session_id: str | None = None
    ) -> None:
        """Delete the turns of these runs and of this session, and the facts that only they gave.

        A fact that one of those turns ended holds again.
        """
        runs = {run_ids} if isinstance(run_ids, str) else set(run_ids)

        def chosen(turns: list[QueuedMessage]) -> list[QueuedMessage]:
            return [t for t in turns if t.run_id in runs or t.session_id == (session_id or "")]

        await delete_turns(self.store._db, _user(user_id), chosen)

    def _forget_traces(self, user_id: str) -> None:
        self._pipeline.telemetry.forget(user_id)

    async def retry_failed(self) -> int:
        """Queue again the jobs that were set aside, as after an outage, and return how many."""
        count = await self._pipeline.queue.retry_failed()
        self.start()
        return count

    async def export(self, user_id: str) -> dict[str, Any]:
        """A user's nodes, edges, history and turns, as JSON values that `load` takes."""
        from shirube.graph import portable

        return portable.dump(user_id, *await self._pipeline.graph(_user(user_id)).everything())

    async def load(self, data: Mapping[str, Any] | str | bytes, user_id: str | None = None) -> None:
        """Merge an export, or its JSON text, into the graph of its user or of `user_id`.

        Where both have a fact, the later account stands. Loading twice changes nothing.
        """
        from shirube.graph import portable

        user_id, links, turns = portable.parse(data, user_id)
        check_id("user_id", user_id)
        self._adopt(self.store, None, None)
        graph, single_valued = (
            self._pipeline.graph(user_id),
            self._pipeline.settings.single_valued,
        )
        inserts = [insert_turn(turn, "", state) for turn, state in turns]
        while True:
            version = await graph.version()
            updater = GraphUpdater(
                await graph.nodes([USER]), (await graph.everything())[0], single_valued
            )
            for link in links:
                updater.absorb(link)
            with contextlib.suppress(Conflict):
                return await graph.write(version, updater.changes, turns=inserts)

    def _adopt(
        self, store: Store | None, models: FallbackChain | None, listener: Listener | None
    ) -> None:
        pipeline = self._pipeline
        pipeline.own_store = pipeline.own_store or store
        pipeline.models = pipeline.models or models
        if listener is not None:
            pipeline.telemetry.listen(listener)

    def _ensure_workers(self) -> GraphWorkers:
        """This process's workers. After a fork the daemon loop is new, and so are they."""
        loop = daemon_loop()
        with process.guard:
            if self._workers is None or self._workers.loop is not loop:
                self._workers = GraphWorkers(self._pipeline, self, loop)
            return self._workers


def create_file_graph(path: str | os.PathLike[str], **options: Any) -> GraphRuntime:
    """A graph in a SQLite file, which is created if need be. `options` are `GraphRuntime`'s."""
    return GraphRuntime(Path(path), **options)


def _user(user_id: str) -> str:
    """For reading and erasing. Older stores may hold ids that can no longer be written."""
    if not (isinstance(user_id, str) and user_id):
        check_id("user_id", user_id)
    return user_id


def _turns(
    messages: Iterable[Message | Mapping[str, Any]],
    user_id: str,
    run_id: str | None,
    session_id: str | None,
) -> list[QueuedMessage]:
    try:
        given = [Message.from_dict(_fields(item)) for item in messages]
    except (TypeError, ValueError) as error:
        raise ConfigError(f"messages must be a list of Message, or of dicts: {error}.") from None
    own = [message for message in given if message.role == "user" and message.text.strip()]
    prefix, now, turns = run_id or uuid.uuid4().hex, time.time(), []
    for number, message in enumerate(own):
        queued_at = now - (len(own) - number) * 1e-6  # Distinct times keep the messages in order.
        said_at = timestamp(message.created_at) if message.created_at else queued_at
        said_at = min(max(said_at, EARLIEST), LATEST)
        text = strip_secrets(message.text)
        turns.append(
            QueuedMessage(
                user_id, f"{prefix}:{number}", run_id, session_id, text, said_at, queued_at
            )
        )
    return turns


def _fields(item: Message | Mapping[str, Any]) -> Mapping[str, Any]:
    """A `Message` checks nothing when it is made, so it is read as a dict would be."""
    if isinstance(item, Message):
        return {"role": item.role, "content": item.text, "created_at": item.created_at}
    return item


def _fact(link: Link, source: Source) -> Fact:
    edge, subject, target = link
    return Fact(
        subject=subject.name,
        relation=edge.relation,
        object=target.name,
        confidence=edge.confidence,
        subject_type=subject.type,
        object_type=target.type,
        mentions=edge.mentions,
        said_at=_EPOCH + timedelta(seconds=edge.said_at),
        ended_at=None if edge.ended_at is None else _EPOCH + timedelta(seconds=edge.ended_at),
        run_id=source.run_id,
        session_id=source.session_id,
        source=source.text,
    )
