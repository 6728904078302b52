"""What others in a conversation can do to its run: stop it, or silence it for staff.

Every commit brings back whether they have, so a run that nobody interrupts reads nothing more.
A live conversation's runs use a subclass, which hears sooner and takes in further messages.
"""

import asyncio
import itertools
import time
from typing import TYPE_CHECKING, Literal

from shirube.errors import (
    AbortError,
    BudgetError,
    EscalatedError,
    GuardrailTripwireError,
    RunConflictError,
    error_to_dict,
)

if TYPE_CHECKING:
    from shirube.runtime.run import Run
    from shirube.store.leases import SessionLease

# A tool starts only if the run has checked for an interruption within this time. So whoever
# interrupts a run need wait only a little longer to be sure that no tool will start.
HEARD_WITHIN_SECONDS = 0.25


class Control:
    """Tells one run of a stop or an escalation. Without a session in the store, it does nothing.

    Attributes:
        interrupted: Whether the conversation has been stopped or escalated since the run began.
        escalated: Whether it is with staff, or waiting for them.
    """

    on_max_turns: Literal["raise", "answer"] = "raise"
    _lease: "SessionLease | None" = None
    _began_at = 0  # The last interruption before this run.
    interrupted = escalated = False

    @property
    def has_conversation(self) -> bool:
        return self._lease is not None

    async def open(self, run: "Run") -> None:
        """Bring the session's messages up to date with what staff and the user have said.

        Raises:
            EscalatedError: The run would speak while the conversation is with staff.
        """
        log = run.log
        if not (log.lease and log.is_conversation):
            return
        self.follow(log.lease)
        replays = log.earlier and log.earlier.status == "completed"
        if (self.escalated or log.lease.has_inbox) and not replays:
            await self._catch_up(run)

    def follow(self, lease: "SessionLease") -> None:
        self._lease, self._began_at, self.escalated = lease, lease.interrupted, lease.escalated

    def heard(self, interrupted: int, *, escalated: bool) -> None:
        if interrupted > self._began_at:
            self._began_at, self.interrupted, self.escalated = interrupted, True, escalated

    async def may_speak(self, run: "Run") -> bool:
        """Before each model call: false if the conversation is escalated. Raises if stopped."""
        if lease := self._lease:
            self.heard(lease.interrupted, escalated=lease.escalated)
            if self.interrupted and not self.escalated:
                raise AbortError("The run was stopped, from its conversation.")
        return not self.escalated

    async def may_start_tool(self) -> bool:
        if lease := self._lease:
            if time.monotonic() - lease.heard_at > HEARD_WITHIN_SECONDS:
                await lease.check()
            self.heard(lease.interrupted, escalated=lease.escalated)
        return not self.interrupted

    def keeps_text(self, run: "Run") -> bool:
        """Whether to save what the user has of a reply that is being interrupted."""
        return True

    def end(self, run: "Run", error: BaseException | None) -> None:
        """Add to the run's last commit what the conversation should say of its ending."""
        if error and self._lease and self.owes_notice(run, error):
            from shirube.store.feed import Entry

            stopped = isinstance(error, AbortError | asyncio.CancelledError)
            notice = "stopped" if stopped else _notice_for(error)
            failure = {
                "code": AbortError.code if stopped else error_to_dict(error)["code"],
                "retryable": bool(getattr(error, "retryable", False)),
                "notice": notice,
            }
            run.log.add_entries(
                Entry("text.reset"),
                Entry("notice", {"code": notice, "run_id": run.id}),
                Entry("run.failed", failure),
            )

    def owes_notice(self, run: "Run", error: BaseException) -> bool:
        """A run that was refused, or has added nothing, leaves no question unanswered."""
        said = any(message.run_id == run.id for message in run.log.messages)
        return said and not isinstance(error, RunConflictError)

    def interruptible(self) -> "Control":
        """For a `with` block around a model call, which a subclass may end early with no error."""
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:  # type: ignore[exit-return]
        """True if the call was cut off, and the loop is to decide again what comes next."""
        return False

    async def _catch_up(self, run: "Run") -> None:
        from shirube.runtime import inbox
        from shirube.store import backlog, edits, feed

        db, key = run.store._db, run.log.key
        if self.escalated:  # The wait may have run out.
            head, _ = await db.submit(lambda link: edits.apply(link, key, db.now, lambda _: None))
            self.escalated = head.escalated
        if self.escalated and not run.request.decision:
            raise EscalatedError(
                f"Session {run.log.id!r} is with staff, or waiting for them, so the agent is "
                "silent. Write to it with agent.conversation(...).send(), or run again later."
            )
        rows, found = await db.read(feed.read_head(key, db.now), backlog.read(key))
        head = feed.head_from(rows)
        # A message that still calls for an answer is left to the run that its sender began.
        settled = itertools.takewhile(
            lambda it: it.number <= head.answered or it.kind not in inbox.QUESTIONS,
            (entry for entry in feed.entries_from(found) if entry.number > head.taken),
        )
        inbox.take(run, list(settled), as_prompts=False)


def _notice_for(error: BaseException) -> str:
    if isinstance(error, GuardrailTripwireError):
        return "blocked"
    return "limit" if isinstance(error, BudgetError) else "failed"
