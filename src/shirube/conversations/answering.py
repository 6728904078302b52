"""Answers conversations in the background, with one task for each that has work on this loop.

Nothing sweeps the store. A task starts when a caller sends a message, or finds one that no live
process is answering. Whichever process then takes the session's lease does the work.
"""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple

from shirube._concurrency import settle
from shirube._secrets import strip_secrets
from shirube.conversations.live_run import LiveControl
from shirube.conversations.stored import Stored
from shirube.conversations.viewer import Viewer
from shirube.conversations.watching import Watch, watching
from shirube.errors import AbortError, SessionErasedError, StoreError
from shirube.history import mark
from shirube.runtime import inbox
from shirube.runtime.run import Run
from shirube.runtime.spec import RunRequest
from shirube.store import Store, backlog, edits, feed
from shirube.store.feed import Entry, Head, Key
from shirube.store.leases import SessionLease
from shirube.store.records import Changes

MAX_ATTEMPTS = 3
# The process that accepted a message has its `deps`, so it gets this long to start on it.
HEAD_START_SECONDS = 1.0
_MOST_FAILURES = 8  # Of the store, in a row. The waits between them add up to about a minute.

_log = logging.getLogger("shirube")


class Caller(NamedTuple):
    """A conversation through one agent, and the function that makes `deps` for its runs."""

    stored: Stored
    make_deps: Callable[[], Any] | None

    async def deps(self, given: Any = None) -> Any:
        return await settle(self.make_deps()) if given is None and self.make_deps else given


class Sent(NamedTuple):
    """An entry that this process is to answer, and what came with it."""

    number: int
    deps: Any = None
    metadata: Mapping[str, Any] | None = None


_Where = tuple[asyncio.AbstractEventLoop, Store, Key]
_answerers: dict[_Where, "_Answerer"] = {}
_tasks: dict[asyncio.Task[None], _Where] = {}


def answer(caller: Caller, head: Head, sent: Sent | None = None) -> None:
    """See that what `head` owes is answered, by this process unless another gets there first."""
    where = _where(caller.stored)
    if (answerer := _answerers.get(where)) is None:
        answerer = _answerers[where] = _Answerer(caller, head)
        # It may be cancelled before its first step, when no `finally` would run.
        start(caller.stored, answerer.work()).add_done_callback(answerer.end)
    answerer.add(caller, head, sent)


def start(stored: Stored, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _tasks[task] = _where(stored)
    task.add_done_callback(_tasks.pop)
    return task


async def finished(stored: Stored) -> Head | None:
    """Wait for this loop's task for a conversation, if it has one. Gives the last head it saw."""
    if answerer := _answerers.get(_where(stored)):
        await answerer.done.wait()
        return answerer.head
    return None


def running(store: Store | None = None, user_id: str | None = None) -> int:
    """How many conversations this process is answering: in all, in a store, or for a user there."""
    return sum(
        (store is None or store is used) and user_id in (None, key[0])
        for _, used, key in list(_tasks.values())
    )


async def drain(timeout: float | None = None, *, store: Store | None = None) -> None:
    """Wait for the answers that this event loop is writing, as a server does before it exits.

    After `timeout` seconds the rest are cancelled, and left for another process to answer. A tool
    that writes still finishes.
    """
    loop = asyncio.get_running_loop()

    def tasks() -> list[asyncio.Task[None]]:
        ours = (it for it, at in list(_tasks.items()) if at[0] is loop and store in (None, at[1]))
        return [task for task in ours if task is not asyncio.current_task()]

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while left := tasks():
                await asyncio.wait(left)
    if left := [task for task in tasks() if task.cancel()]:
        await asyncio.wait(left)


def _where(stored: Stored) -> _Where:
    return asyncio.get_running_loop(), stored.spec.store, stored.key


def log_failure(run: Run, error: Exception) -> None:
    """Tell the operator why a run failed. Its user has had a notice from the run itself."""
    if not isinstance(error, AbortError):
        _log.error("The run %s failed with %s", run.id, run.span.trace.error)


class _Answerer:
    """Takes one conversation's lease and starts a run, for as long as it is owed an answer."""

    def __init__(self, caller: Caller, head: Head) -> None:
        self._caller, self.head = caller, head
        self._where = _where(caller.stored)
        self._sent: list[tuple[Caller, Sent]] = []
        self._stale = False  # Whether `head` may be out of date.
        self._failures = 0
        self.done = asyncio.Event()

    def add(self, caller: Caller, head: Head, sent: Sent | None) -> None:
        if sent:
            self._sent.append((caller, sent))
        self._stale |= head is not self.head

    async def work(self) -> None:
        stored = self._caller.stored
        try:
            with watching(stored.db, stored.key) as watch:
                while self._stale or self._has_work(self.head):
                    try:
                        await self._step(watch)
                    except StoreError as error:
                        if not await self._recover(error):
                            break
        finally:
            self.end()

    def end(self, _: object = None) -> None:
        if _answerers.get(self._where) is self:
            del _answerers[self._where]
        self.done.set()

    async def _recover(self, error: StoreError) -> bool:
        """Wait before another try. False if it is time to leave the work to a later caller."""
        self._stale, self._failures = True, self._failures + 1
        if self._failures > 1:  # The first may only be that the conversation was erased.
            _log.warning("A conversation cannot be answered for now. %s", error)
            await asyncio.sleep(0.125 * 2**self._failures)
        return self._failures < _MOST_FAILURES

    def _has_work(self, head: Head) -> bool:
        ours = self._own(head) or head.agent == self._caller.stored.spec.name
        return head.owes_answer and bool(ours)

    def _own(self, head: Head) -> tuple[Caller, Sent] | None:
        """The first unanswered entry that was sent through this process."""
        return next((pair for pair in self._sent if pair[1].number > head.answered), None)

    async def _step(self, watch: Watch) -> None:
        """Refresh `head`, or let the sender's process have its head start, or else answer."""
        stored, head = self._caller.stored, self.head
        if self._stale or head.holder:
            self._stale = False
            self.head = await stored.until(lambda now: not (now.holder and self._has_work(now)))
            return
        wait = 0 if self._own(head) else head.updated_at + HEAD_START_SECONDS - time.time()
        if 0 < wait <= HEAD_START_SECONDS:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await stored.until(lambda now: now.version != head.version)
            self._stale = True
            return
        try:
            lease = await stored.hold(head, stored.read_head(), backlog.read(stored.key))
        except SessionErasedError:
            self._sent, self._stale = [], True
            return
        try:
            rows, entries = lease.found
            await self._answer(
                watch, lease, head=feed.head_from(rows), entries=feed.entries_from(entries)
            )
        finally:
            await lease.release()

    async def _answer(
        self, watch: Watch, lease: SessionLease, *, head: Head, entries: Sequence[Entry]
    ) -> None:
        self._stale = True
        if not self._has_work(head):
            return
        if head.stopped > head.answered:
            await self._give_up(lease, "stopped", head.stopped)
            return
        if head.attempts >= MAX_ATTEMPTS:
            _log.error("A message was given up on: %d runs died answering it.", head.attempts)
            await self._give_up(lease, "failed", head.asked)
            return

        caller, sent = self._own(head) or (self._caller, Sent(number=0))
        stored = caller.stored
        try:
            deps = await caller.deps(sent.deps)
        except Exception as error:
            _log.error("The deps= of a conversation raised %s", strip_secrets(repr(error)))
            await self._give_up(lease, "failed", head.asked)
            return
        run_id = _interrupted_run(lease, head)
        lease.earlier = await stored.spec.store.runs.get(run_id) if run_id else None
        control = LiveControl(stored, watch, (head, entries))
        control.follow(lease)
        request = RunRequest(
            user_id=stored.user_id,
            session_id=stored.session_id,
            run_id=run_id,
            metadata=sent.metadata or await _metadata(stored, head, entries),
            deps=deps,
            lease=lease,
        )
        self._stale = False
        run = control.run_for(request)
        try:
            await control.drive(run)
        except Exception as error:
            if control.head.holder:
                raise StoreError(f"The run {run.id} could not save its end.") from None
            log_failure(run, error)
        self.head, self._failures = control.head, 0
        self._sent = [pair for pair in self._sent if pair[1].number > control.head.answered]
        self._stale |= bool(control.head.holder)

    async def _give_up(self, lease: SessionLease, code: str, answered: int) -> None:
        stored = self._caller.stored
        statements = [backlog.mark_answered(stored.key, answered), feed.drop_draft(stored.key)]
        entries = [Entry("text.reset"), edits.notice(code), Entry("status")]
        await lease.finish(Changes(statements=statements, entries=entries), None)


def _interrupted_run(lease: SessionLease, head: Head) -> str | None:
    """The id of the run that died answering, whose handoffs and cost this one takes over."""
    copies = (it for it in reversed(lease.messages) if (mark(it, "entry") or 0) > head.answered)
    return next((message.run_id for message in copies), None) if head.attempts else None


async def _metadata(stored: Stored, head: Head, entries: Sequence[Entry]) -> dict[str, Any] | None:
    """The metadata of the first message to be answered, with its real values."""
    asked = (it for it in entries if it.number > head.answered and it.kind in inbox.QUESTIONS)
    masked = next((entry.data.get("metadata") for entry in asked), None)
    return json.loads(await Viewer(stored).restore(masked)) if masked else None
