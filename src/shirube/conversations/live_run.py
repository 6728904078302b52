"""A run that belongs to its conversation, and not to a caller.

Its text goes to the feed. It hears at once of a second message, a stop or a takeover. And the
commit that saves its ending also marks what it has answered, so nothing is answered twice.
"""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from shirube._observers import log
from shirube.conversations.drafts import DraftWriter
from shirube.conversations.stored import Stored
from shirube.conversations.watching import Watch
from shirube.events import GuardrailTriggered, ModelCalled, RunCompleted, TextReset, TextStreamed
from shirube.history import NOTICE, is_from_runtime, mark
from shirube.results import RunResult
from shirube.runtime import driver, inbox
from shirube.runtime.control import Control
from shirube.runtime.delegation import check_joined
from shirube.runtime.records import record_of
from shirube.runtime.run import Run
from shirube.runtime.spec import RunRequest
from shirube.store import Store, backlog, edits, feed, runs
from shirube.store.feed import Entry, Head, Key
from shirube.store.leases import SessionLease
from shirube.traces import Trace

_CARRY_ON = f"{NOTICE} The user's earlier message still needs an answer. Answer it now."

_driven: dict[tuple[Store, Key], Run] = {}


def traces_so_far(stored: Stored) -> Sequence[Trace]:
    """Those of the run that this process has under way in a conversation, if there is one."""
    run = _driven.get((stored.spec.store, stored.key))
    return run.recorder.traces if run else ()


class LiveControl(Control):
    """Steers one run from the conversation's state.

    Args:
        found: The head and the inbox, if the run is to answer them. A decision's run has none.
        first_write: Given its result once the run has committed a message.
    """

    on_max_turns = "answer"

    def __init__(
        self,
        stored: Stored,
        watch: Watch,
        found: tuple[Head, Sequence[Entry]] | None = None,
        first_write: asyncio.Future[None] | None = None,
    ) -> None:
        super().__init__()
        self._stored, self._watch, self._found = stored, watch, found
        self.head = found[0] if found else Head()  # As this run last wrote or read it.
        self._latest = self.head  # As anyone on this loop last saw it.
        self._first_length = 0
        self._joined = 0  # The last entry that calls for an answer, of those that the model has.
        self._draft: DraftWriter | None = None
        self._unsaved: list[Entry] = []
        self._asking: asyncio.Task[object] | None = None  # The task that is in a model call.
        # Set once this has cancelled that task: how many cancellations it had from others.
        self._prior_cancels: int | None = None
        self._cancelled_for: str | None = None
        self._first_write = first_write

    def run_for(self, request: RunRequest) -> Run:
        """The run that carries out `request` under this control."""
        steered = request._replace(approval="defer", finish_tools=True, stream=True, control=self)
        return Run(self._stored.spec, steered)

    async def drive(self, run: Run) -> RunResult[Any]:
        """Take `run` to its end, and past any `after_run`, passing its text to the feed."""
        where = run.store, self._stored.key
        _driven[where] = run
        try:
            return await self._relay(run)
        finally:
            if _driven.get(where) is run:
                del _driven[where]

    async def _relay(self, run: Run) -> RunResult[Any]:
        async with aclosing(driver.stream(run)) as events:
            async for event in events:
                if type(event) is TextStreamed:
                    if self._draft and not (self.interrupted or self.escalated):
                        self._draft.add(event.delta, self.head)
                elif type(event) is TextReset and self._draft:
                    await self._draft.reset()
                elif type(event) is ModelCalled and self._draft:
                    self._draft.stop_saving()
                elif type(event) is GuardrailTriggered:
                    data = {"stage": event.stage, "action": event.action}
                    self._unsaved.append(Entry(event.type, data))
        await driver.wait_for_after_runs(run.store, run.id)
        assert isinstance(event, RunCompleted)
        return event.result

    def follow(self, lease: SessionLease) -> None:
        super().follow(lease)
        lease.on_write, self._watch.on_change = self._wrote, self._hear
        self._first_length = lease.end
        self._draft = DraftWriter(self._stored, self._watch, lease)

    async def open(self, run: Run) -> None:
        if not (self._found and (lease := run.log.lease)):
            await super().open(run)
            return
        head, entries = self._found
        log, key = run.log, self._stored.key
        self._take(run, head, entries)
        log.add_statements(backlog.count_attempt(key), runs.begin(record_of(run), lease.token))
        if head.attempts:
            log.add_statements(feed.drop_draft(key))
            log.add_entries(Entry("text.reset"))
        if log.view()[-1].role == "assistant":  # Another run has spoken since it was sent.
            run.say("user", _CARRY_ON, {"notice": "unanswered"})
        await run.commit()

    async def may_speak(self, run: Run) -> bool:
        await run.drain()
        self._queue_entries(run)
        while await super().may_speak(run):
            if self._latest.queued > self.head.taken:
                await self._join(run)
            elif run.log.changes.messages or run.log.changes.entries:
                await run.commit()
            else:
                return True
        return False

    def end(self, run: Run, error: BaseException | None) -> None:
        if self._draft:
            self._draft.close()
        self._draft = self._watch.on_change = None
        if error and not isinstance(error, Exception):
            return  # The process is going away, and another will answer.
        self._queue_entries(run)
        super().end(run, error)
        if not error and self._leaves_no_answer(run):
            log.error("The run %s ended with an empty reply from the model.", run.id)
            run.log.add_entries(edits.notice("failed", run_id=run.id))
        stopped = self._latest.stopped if error and self.interrupted else 0
        if answered := max(self._joined, stopped, self._found[0].asked if self._found else 0):
            run.log.add_statements(backlog.mark_answered(self._stored.key, answered))
        run.log.add_entries(Entry("status"))

    def owes_notice(self, run: Run, error: BaseException) -> bool:
        return bool(self._found) or super().owes_notice(run, error)

    def keeps_text(self, run: Run) -> bool:
        return self._cancelled_for == "stop" or run.deadline.stopping

    def __enter__(self) -> None:
        self._asking, self._cancelled_for = asyncio.current_task(), None

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        task, self._asking = self._asking, None
        cancels, self._prior_cancels = self._prior_cancels, None
        ours = task is not None and cancels is not None and task.uncancel() <= cancels
        return ours and kind is asyncio.CancelledError

    def _leaves_no_answer(self, run: Run) -> bool:
        """Whether the user's message has had no words, and no request or escalation either.

        After a `notify` or a decision, the model may well have nothing to add.
        """
        if not self._found or self.escalated or run.state.deferred:
            return False
        for message in reversed(run.log.view()):
            if message.role == "assistant" and message.text.strip():
                return False
            if message.role == "user" and not is_from_runtime(message):
                return bool((mark(message, "entry") or 0) > self._found[0].answered)
        return False

    def _wrote(self, head: Head) -> None:
        self.head = head
        self._hear(head)
        self._watch.saw(head)
        if self._first_write and not self._first_write.done() and head.length > self._first_length:
            self._first_write.set_result(None)

    def _hear(self, head: Head) -> None:
        """Note what `head` says, and cancel a model call that it has made pointless."""
        if head.exists and head.updates >= self._latest.updates:
            self._latest = head
            self.heard(head.interrupted, escalated=head.escalated)
        if not self._asking or self._prior_cancels is not None:
            return
        # A task that cancelled itself might get the error only after it had left the model call.
        if self._asking is asyncio.current_task():
            asyncio.get_running_loop().call_soon(self._hear, head)
            return
        if self.interrupted:
            self._cancelled_for = "escalation" if self.escalated else "stop"
        elif not head.exists or self._latest.asked > max(self.head.taken, self._joined):
            self._cancelled_for = "restart"
        else:
            return
        if not head.exists:  # It has been erased. The next commit fails, and ends the run.
            self._unsaved.append(Entry("status"))
        self._prior_cancels = self._asking.cancelling()
        self._asking.cancel()

    async def _join(self, run: Run) -> None:
        """Give the run what has been sent to the conversation since it began."""
        stored, said = self._stored, len(run.state.said)
        rows, entries = await stored.db.read(stored.read_head(), backlog.read(stored.key))
        self._hear(head := feed.head_from(rows))
        if not self.interrupted:
            self._take(run, head, feed.entries_from(entries))
            await run.commit()
            run.recall_again()
            await check_joined(run, run.state.said[said:])

    def _take(self, run: Run, head: Head, entries: Sequence[Entry]) -> None:
        inbox.take(run, [it for it in entries if it.number > head.taken], as_prompts=True)
        self._joined = head.asked
        if run.state.said:
            run.state.start(run.state.said[-1].content)
        elif questions := [entry for entry in entries if entry.kind in inbox.QUESTIONS]:
            run.state.start(inbox.content_of(questions[-1]) or "")

    def _queue_entries(self, run: Run) -> None:
        run.log.add_entries(*self._unsaved)
        self._unsaved = []
