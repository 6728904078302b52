"""One run's hold on its conversation: whose turn it is, what was said, and what is still unsaved.

The messages live in the store, in a session bound to the agent or, for a run with nothing to keep,
only here.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack

from shirube.errors import RunConflictError
from shirube.guardrails.placeholders import Placeholders
from shirube.guardrails.runner import GuardrailRunner
from shirube.messages import Message, first_user
from shirube.runtime import history
from shirube.runtime.spec import AgentSpec, RunRequest
from shirube.store.leases import SessionLease
from shirube.store.records import Changes, Owner, RunRecord, Window
from shirube.store.vault import Vault

_MADE_UP = "run:"


def vault_owner(user_id: str | None, session_id: str) -> Owner:
    """Runs with no user and no session share one owner, so that `history=` can link them."""
    return Owner(user_id, None if user_id or session_id.startswith(_MADE_UP) else session_id)


def vault_for(spec: AgentSpec, session_id: str) -> Vault:
    """The store's, unless that would be lost on exit while the bound session's own would not."""
    if spec.session and spec.session.id == session_id and not spec.store.persistent:
        return spec.session.vault or spec.store._vault
    return spec.store._vault


def user_mark(session_id: str, user_id: str | None) -> str:
    """Says whose bound session this is, without naming them."""
    return hashlib.sha256(f"{session_id}\n{user_id or ''}".encode()).hexdigest()[:16]


class Conversation:
    """A session as one run sees it.

    Attributes:
        id: The session's id, made up from the run's if there is none.
        messages: What the model is sent: the window, with each call followed by its result.
        changes: What the next `save` will write.
        earlier: The record of an earlier attempt at this run.
        placeholders: The run's view of the vault, once `unlock` has been awaited.
    """

    def __init__(self, spec: AgentSpec, request: RunRequest, run_id: str, private: bool) -> None:
        """A `private` run, such as a consultation, keeps nothing and takes no turn."""
        self.store = spec.store
        bound = None if private else spec.session
        self.bound = bound if bound and request.session_id in (None, bound.id) else None
        self.named_id = self.bound.id if self.bound else request.session_id
        self.id = self.named_id or _MADE_UP + run_id
        self.owner = vault_owner(request.user_id, self.id)
        self.vault = vault_for(spec, self.id)
        self.keeps_record = not private and (self.store.persistent or bool(request.run_id))
        self._needs_turn = self.keeps_record or bool(self.named_id and not (self.bound or private))

        self.messages: list[Message] = []
        self.changes = Changes()
        self.earlier: RunRecord | None = None
        self.window = Window()
        self.placeholders: Placeholders | None = None
        self._log: list[Message] = []  # As stored: results in the order in which they came.
        self._lease: SessionLease | None = None
        self._lock: AsyncExitStack | None = None
        self._write_failed = False

    @property
    def durable(self) -> bool:
        return bool(self._lease or self._lock)

    @property
    def span(self) -> list[int]:
        """Which of the session's messages are in the window."""
        return [self.window.start, self.window.start + len(self._log)]

    async def unlock(self) -> Placeholders:
        self.placeholders = Placeholders(await self.vault.key(), self.owner)
        return self.placeholders

    async def look_up(self) -> None:
        """Fetch the values of the placeholders that the run has met and does not know."""
        if (placeholders := self.placeholders) and (wanted := set(placeholders.wanted)):
            found = await self.vault.load(self.owner, wanted)
            since, placeholders.wanted = placeholders.wanted - wanted, wanted  # A parallel tool's.
            placeholders.learn(found)
            placeholders.wanted |= since

    async def open(
        self, given: Sequence[Message], screen: GuardrailRunner, record: Callable[[], RunRecord]
    ) -> None:
        """Wait for the session's turn, and load its history or else take the `given` one."""
        if self.bound:
            lock = AsyncExitStack()
            await lock.enter_async_context(self.bound.lease())
            self._lock = lock
        if self._needs_turn:
            await self.take_turn(record())
        if self.bound:
            self._log = screen.history(self._if_own(await self.bound.history()))
        elif self._lease and self._lease.end:
            self.window, self._log = self._lease.window, screen.history(self._lease.messages)
        else:
            self.messages = history.paired(screen.history(given)) if given else []
            self._log, self.changes.messages = list(self.messages), list(self.messages)
            return
        for result in history.missing_results(self._log):  # The run that made the calls died.
            self.add(result)
        self.messages = history.paired(self._log)

    async def take_turn(self, record: RunRecord) -> None:
        """Hold the session in the store, unless this run already does."""
        if self._lease is None:
            self._lease = await self.store._acquire(
                record, keep_record=self.keeps_record, load=not self.bound
            )
            self.earlier = self._lease.earlier

    async def confirm_turn(self) -> None:
        """Raise if the turn is lost, as it is once the user has been forgotten."""
        if self._lease:
            await self._lease.write(Changes())

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self._log.append(message)
        self.changes.messages.append(message)

    def fit(self, budget: int, keep: Message) -> int:
        """Trim what came before `keep` to `budget`, and return how many messages that dropped."""
        end = len(self._log) - 1
        while end and self._log[end] is not keep:
            end -= 1
        start = history.window_start(self._log[:end], budget)
        if start:
            dropped, self._log = history.paired(self._log[:start]), self._log[start:]
            carried = tuple(sorted(history.doubts(dropped, self.window.doubts)))
            self.window = self.changes.window = Window(self.window.start + start, carried)
            standing = [
                message for message in self.messages[: len(dropped)] if message.role == "system"
            ]
            self.messages = standing + history.paired(self._log)
        return start

    async def save(self) -> None:
        """Write what is unsaved. Once begun, a write goes on even if the run is cancelled."""
        if not self.durable:
            return
        try:
            changes = await self._take_changes()
            if self._lease and not self.bound:
                await self._lease.write(changes)
            elif self._lease and (changes.claim or changes.approvals):
                # Two places cannot share a transaction. In this order, a crash repeats nothing.
                await self._lease.write(Changes(approvals=changes.approvals, claim=changes.claim))
            if self.bound:
                await self.bound.append(changes.messages)
        except Exception:
            self._write_failed = True  # What follows would not make sense without what was lost.
            raise

    async def close(self, record: Callable[[], RunRecord | None]) -> None:
        """The last write, and then the turn is free whether or not that succeeded."""
        last, kept = Changes(), None
        try:
            if not self._write_failed:
                if self._lock:
                    await self.save()
                last = await self._take_changes()
            kept = record()
        finally:
            lease, lock, self._lease, self._lock = self._lease, self._lock, None, None
            try:
                if lease:
                    self.keeps_record = False  # If this fails, the record may have been erased.
                    await lease.finish(last, kept)
                elif kept:
                    await self.store.runs._put(kept)
            finally:
                if lock:
                    await lock.aclose()

    async def _take_changes(self) -> Changes:
        entries = self.placeholders.take_unsaved() if self.placeholders else {}
        if entries and (self.bound or not self._lease or self.owner == (None, None)):
            await self.vault.save(self.owner, entries)
            entries = {}
        changes, self.changes = self.changes, Changes()
        changes.vault = entries  # Otherwise they share the turn's transaction.
        return changes

    def _if_own(self, messages: list[Message]) -> list[Message]:
        if first_user(messages) not in (None, user_mark(self.id, self.owner.user_id)):
            raise RunConflictError(
                f"Session {self.id!r} belongs to another user. To serve several users with one "
                "agent, pass session_id= to run() instead of session= to the agent."
            )
        return messages
