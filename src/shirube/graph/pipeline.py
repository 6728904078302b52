"""The three steps: extract, relate and maintain. Each does one bounded round, and says if it did.

Any number of processes may run any step at once. The store's claims and versions decide between
them, so a step that loses simply leaves no mark.
"""

import asyncio
import contextlib
import math
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace

from shirube.errors import StoreError
from shirube.events import GraphUpdated
from shirube.graph import extraction, findings, upkeep
from shirube.graph.extraction import Outcome
from shirube.graph.names import USER, node_id
from shirube.graph.settings import Settings
from shirube.graph.telemetry import GraphTelemetry
from shirube.graph.updater import GraphUpdater, rows_needed
from shirube.graph.values import Finding
from shirube.model.chain import FallbackChain
from shirube.store import Store
from shirube.store.database import Conflict
from shirube.store.graph import UserGraph, users_to_maintain
from shirube.store.graph_queue import GraphQueue, QueuedMessage, Waiting, finish_turn
from shirube.store.shared_trips import shared, together
from shirube.store.store import default_store
from shirube.traces import Trace

_BATCHES_AT_ONCE = 4
_USERS_AT_ONCE = 10
_DECAY_STEPS = 50  # In one half-life. An edge is not rewritten more often than that.


class Pipeline:
    """The work of one runtime. `own_store` and `models` may be filled in by the first agent."""

    def __init__(
        self, settings: Settings, store: Store | None, models: FallbackChain | None
    ) -> None:
        self.settings = settings
        self.own_store = store
        self.models = models
        self.telemetry = GraphTelemetry()

    @property
    def store(self) -> Store:
        """The store in use."""
        return self.own_store or default_store()

    @property
    def queue(self) -> GraphQueue:
        """Its queue."""
        return GraphQueue(shared(self.store._db))

    def graph(self, user_id: str) -> UserGraph:
        """One user's graph in it."""
        return UserGraph(shared(self.store._db), user_id)

    async def extract(self, leave_to: Sequence[str], hurry_until: float) -> bool:
        """Extract from one batch of each user's. Turns queued by `hurry_until` skip any pause."""
        lanes = asyncio.Semaphore(_BATCHES_AT_ONCE)

        async def in_lane(batch: list[Waiting]) -> None:
            async with lanes:
                await self._extract_batch(batch, hurry_until)

        batches = _first_batches(
            await self.queue.due(hurry_until, leave_to), self.settings.max_retries
        )
        await together(map(in_lane, batches))
        return bool(batches)

    async def _extract_batch(self, batch: list[Waiting], hurry_until: float) -> None:
        user_id, claim, queue = batch[0].user_id, uuid.uuid4().hex, self.queue
        renewing = asyncio.create_task(self._keep_claim(user_id, claim))
        try:
            turns = await queue.claim(batch, claim, self.settings.lease, hurry_until)
            for turn in [turn for turn in turns if turn.attempts > self.settings.max_retries + 1]:
                turns.remove(turn)
                await self._fail(turn, RuntimeError("every attempt ended with its process"))
            if turns:
                with self.telemetry.trace("graph.extract", user_id, turns=len(turns)) as trace:
                    await self._record(turns, await self._read(turns, trace), trace)
        except asyncio.CancelledError:
            with contextlib.suppress(StoreError):  # Then the lease runs out instead.
                await queue.release(user_id, claim)
            raise
        finally:
            renewing.cancel()

    async def _keep_claim(self, user_id: str, claim: str) -> None:
        while True:
            await asyncio.sleep(self.settings.lease / 3)
            with contextlib.suppress(StoreError):
                await self.queue.renew(user_id, claim, self.settings.lease)

    async def _read(self, turns: list[QueuedMessage], trace: Trace) -> Sequence[Outcome]:
        texts, extractor = [turn.text for turn in turns], self.settings.extractor
        try:
            async with asyncio.timeout(self.settings.timeout):
                if callable(extractor):
                    trace.data["extractor"] = "function"
                    return await extraction.by_function(extractor, texts)
                if extractor == "model" and self.models:
                    trace.data["extractor"] = "model"
                    graph = self.graph(turns[0].user_id)
                    return await extraction.by_model(
                        self.models,
                        graph,
                        texts,
                        self.settings.single_valued,
                        self.telemetry,
                        trace,
                    )
                trace.data["extractor"] = "rules"
                return await extraction.by_rules(texts, self.settings.single_valued)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return [RuntimeError("something that the extractor awaited was cancelled")] * len(turns)
        except TimeoutError:
            return [TimeoutError(f"no result within {self.settings.timeout} s")] * len(turns)
        except Exception as error:
            return [error] * len(turns)

    async def _record(
        self, turns: list[QueuedMessage], outcomes: Sequence[Outcome], trace: Trace
    ) -> None:
        found: dict[QueuedMessage, list[Finding]] = {}
        for turn, outcome in zip(turns, outcomes, strict=True):
            if isinstance(outcome, Exception):
                trace.error = await self._fail(turn, outcome)
            else:
                found[turn] = outcome
        count = trace.data["findings"] = sum(map(len, found.values()))
        as_json = {turn: findings.to_json(items) for turn, items in found.items()}
        if as_json and await self.queue.save_findings(as_json):
            await self.telemetry.tell(GraphUpdated(turns[0].user_id, "extract", count))

    async def _fail(self, turn: QueuedMessage, error: Exception) -> str:
        spent = turn.attempts > self.settings.max_retries
        pause = self.settings.extract_interval * 4 ** min(turn.attempts - 1, 4)
        what = (
            f"A graph job failed on attempt {turn.attempts}{', and is set aside' if spent else ''}"
        )
        message = self.telemetry.problem(what, error, failures=1)
        if await self.queue.fail(turn, message, None if spent else pause):
            self.telemetry.count(set_aside=int(spent))
        return message

    async def relate(self, leave_to: Sequence[str]) -> bool:
        """Turn extracted findings into nodes and edges."""
        by_user: dict[str, list[QueuedMessage]] = {}
        for turn in await self.queue.extracted(leave_to):
            by_user.setdefault(turn.user_id, []).append(turn)
        for users in _in_groups(list(by_user)):
            await together(self._relate_user(user_id, by_user[user_id]) for user_id in users)
        return bool(by_user)

    async def _relate_user(self, user_id: str, turns: list[QueuedMessage]) -> None:
        try:
            with self.telemetry.trace("graph.relate", user_id, turns=len(turns)) as trace:
                count = trace.data["edges"] = await self._relate_turns(user_id, turns)
        except Conflict:
            return
        except Exception as error:
            for turn in turns:
                await self._fail(turn, error)
        else:
            self.telemetry.count(processed=len(turns))
            await self.telemetry.tell(GraphUpdated(user_id, "relate", count))

    async def _relate_turns(self, user_id: str, turns: list[QueuedMessage]) -> int:
        graph, single_valued = self.graph(user_id), self.settings.single_valued
        turns = sorted(turns, key=lambda turn: (turn.said_at, turn.queued_at))
        said = [(turn, item) for turn in turns for item in findings.from_json(turn.found)]
        if not said:
            await shared(self.store._db).write(*(finish_turn(turn, cited=False) for turn in turns))
            return 0
        version = await graph.version()
        if any(item.subject for _, item in said):
            said = await _with_user_resolved(graph, said)
        nodes, edges, values_of = rows_needed((item for _, item in said), single_valued)
        updater = GraphUpdater(
            await graph.nodes(nodes), await graph.links(edges, values_of), single_valued
        )
        for turn, item in said:
            updater.apply(item, turn)
        cited = {edge.turn_id for edge in updater.changes.edges.values()}
        finished = [finish_turn(turn, cited=turn.id in cited) for turn in turns]
        await graph.write(version, updater.changes, turns=finished)
        return len(updater.changes.edges)

    async def maintain(self, started: float) -> bool:
        """Merge, decay and prune the graphs that have changed, or were stale at `started`."""
        stale_before = started - self.settings.half_life / _DECAY_STEPS
        users = await users_to_maintain(self.store._db, stale_before)
        for some in _in_groups(users):
            await together(self._maintain_user(user_id, stale_before) for user_id in some)
        return bool(users)

    async def _maintain_user(self, user_id: str, stale_before: float) -> None:
        with (
            contextlib.suppress(Conflict),
            self.telemetry.trace("graph.maintain", user_id) as trace,
        ):
            await self._tidy(user_id, stale_before, trace)

    async def _tidy(self, user_id: str, stale_before: float, trace: Trace) -> None:
        graph, settings = self.graph(user_id), self.settings
        version = await graph.version()
        merges = upkeep.survivors(await graph.duplicates())
        links = await graph.needing_care(merges, stale_before, settings.prune_below)
        if version is None and not links:
            return  # Forgotten meanwhile.
        edges = (link.edge for link in links)
        changes, pruned = upkeep.tidy(edges, merges, settings.half_life, settings.prune_below)
        await graph.write(version, changes, tidy=True)
        merged = len(merges) - len(set(merges.values()))
        trace.data.update(merged=merged, pruned=pruned, edges=len(changes.edges))
        self.telemetry.count(merged=merged, pruned=pruned)
        if links:
            await self.telemetry.tell(
                GraphUpdated(user_id, "maintain", len(changes.edges) + pruned)
            )


def _in_groups(users: list[str]) -> list[list[str]]:
    """Those of a group share their round trips."""
    return [users[at : at + _USERS_AT_ONCE] for at in range(0, len(users), _USERS_AT_ONCE)]


def _first_batches(waiting: Iterable[Waiting], max_retries: int) -> list[list[Waiting]]:
    """Each user's oldest turns, as many as fit one call. No call sees two users' words.

    A turn makes its last retry alone, so that it is never set aside for another's fault.
    """
    batches: dict[str, list[Waiting]] = {}
    sizes: dict[str, float] = {}
    for turn in waiting:
        batch = batches.setdefault(turn.user_id, [])
        room = math.inf if turn.attempts >= max_retries > 0 else turn.size
        size = sizes[turn.user_id] = sizes.get(turn.user_id, 0) + room
        if not batch or (size <= extraction.BATCH_CHARS and len(batch) < extraction.BATCH_TURNS):
            batch.append(turn)
    return list(batches.values())


async def _with_user_resolved(
    graph: UserGraph, said: list[tuple[QueuedMessage, Finding]]
) -> list[tuple[QueuedMessage, Finding]]:
    """An extractor may call the user by name, which must not make a second node."""
    names = {link.object.id for link in await graph.links(values_of=[(USER, "NAMED")])}
    names |= {
        node_id(f.object)
        for _, f in said
        if f.relation == "NAMED" and not f.ended and (not f.subject or f.subject == f.object)
    }
    return [
        (turn, replace(item, subject=None) if node_id(item.subject or "") in names else item)
        for turn, item in said
    ]
