"""A session as one run holds it: what is stored, what the run has added, and what is unsaved.

Nothing here is ever trimmed or rewritten. What a model is sent is a view of it. The messages live
in the store (`StoreLog`), in a session bound to the agent (`BoundLog`) or, for a run with nothing
to keep, only in memory (`SessionLog` itself).
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from shirube.errors import ApprovalError, ConfigError, RunConflictError, SessionErasedError
from shirube.guardrails.placeholders import Placeholders
from shirube.guardrails.runner import GuardrailRunner
from shirube.history import mark, missing_results, paired
from shirube.messages import Message, first_user
from shirube.runtime.spec import AgentSpec, RunRequest
from shirube.runtime.state import RunState, moved_window
from shirube.store.records import (
    RUN_SESSION_PREFIX,
    Changes,
    Claim,
    Owner,
    RunRecord,
    StoredApproval,
    Window,
)
from shirube.store.vault import Vault

if TYPE_CHECKING:
    from shirube.sessions.binding import Binding
    from shirube.store.database import Statement
    from shirube.store.feed import Entry
    from shirube.store.leases import SessionLease

MAX_STATE_BYTES = 256_000
_EMPTY_STATE = "{}"
_WHOLE = Window()
_UNFENCED = nullcontext()


def session_named(spec: AgentSpec, session_id: str | None) -> str | None:
    """The session of a run that was given `session_id`."""
    return spec.session.id if spec.session and session_id is None else session_id


def stored_session_id(named: str | None, run_id: str) -> str:
    return named or RUN_SESSION_PREFIX + run_id


def vault_owner(user_id: str | None, session_id: str) -> Owner:
    """Runs with no user and no session share one owner, so that `history=` can link them."""
    return Owner(
        user_id, None if user_id or session_id.startswith(RUN_SESSION_PREFIX) else session_id
    )


def vault_for(spec: AgentSpec, session_id: str) -> Vault:
    """The store's, unless that would be lost on exit while the bound session's own would not."""
    if spec.session and spec.session.id == session_id and not spec.store.persistent:
        return spec.session.vault or spec.store._vault
    return spec.store._vault


def user_mark(session_id: str, user_id: str | None) -> str:
    """Says whose bound session this is, without naming them."""
    return hashlib.sha256(f"{session_id}\n{user_id or ''}".encode()).hexdigest()[:16]


def log_for(
    spec: AgentSpec, request: RunRequest, run_id: str, state: RunState, *, nested: bool
) -> "SessionLog":
    """A `nested` run, of an agent that is consulted, keeps nothing and takes no lease."""
    named = request.session_id if nested else session_named(spec, request.session_id)
    kind = SessionLog
    if not nested and spec.session and named == spec.session.id:
        kind = BoundLog
    elif not nested and (named or request.run_id or spec.store.persistent):
        kind = StoreLog
    return kind(spec, request, state, run_id=run_id, named=named)


class SessionLog:
    """A conversation that is kept only in memory, unless a deferred call needs it in the store.

    Attributes:
        named_id: The id that the caller knows the session by, if there is one.
        id: Its id in the store, made up from the run's if need be.
        messages: Those loaded and those added, in stored order: results as they came.
        first_seq: The place in the session of the first of `messages`.
        window: Where the context window begins, and what the messages before it carry over.
        values: `ctx.state`.
        changes: What the next commit will write.
        earlier: The record of an earlier attempt at this run.
    """

    def __init__(
        self,
        spec: AgentSpec,
        request: RunRequest,
        state: RunState,
        *,
        run_id: str,
        named: str | None,
    ) -> None:
        self.store = spec.store
        self.named_id, self.id = named, stored_session_id(named, run_id)
        self.owner = vault_owner(request.user_id, self.id)
        self.vault = vault_for(spec, self.id)
        self.keeps_record = type(self) is not SessionLog and (
            spec.store.persistent or bool(request.run_id or request.control)
        )
        self.messages: list[Message] = []
        self.first_seq, self.window = 0, _WHOLE
        self.values: dict[str, Any] = {}
        self.changes = Changes()
        self.earlier: RunRecord | None = request.lease.earlier if request.lease else None
        self.lease: SessionLease | None = request.lease
        self.placeholders: Placeholders | None = None
        self._spec, self._given, self._state = spec, request.history, state
        self._decision = request.decision
        self._stored: Sequence[Message] = ()  # Those loaded, before any masking.
        self._view: list[Message] = []
        self._viewed = 0  # How many of `messages` it covers.
        self._saved_values = _EMPTY_STATE
        self._is_new = request.run_id is None
        self._write_failed = False

    @property
    def durable(self) -> bool:
        return self.lease is not None

    @property
    def key(self) -> tuple[str, str]:
        return self.owner.user_id or "", self.id

    @property
    def is_conversation(self) -> bool:
        """Whether others can write to the session, and follow it."""
        return bool(self.named_id) and type(self) is StoreLog

    @property
    def end(self) -> int:
        return self.first_seq + len(self.messages)

    def prompt_marks(self) -> dict[str, Any]:
        return {}

    def view(self) -> tuple[Message, ...]:
        """All that is loaded, with each call followed by its result. No tool may be under way."""
        self._view += paired(self.messages[self._viewed :])
        self._viewed = len(self.messages)
        return tuple(self._view)

    def recent(self) -> list[Message]:
        """The part of `view` that is in the context window, at any time."""
        if self.window.start == self.first_seq:
            return self._view + paired(self.messages[self._viewed :])
        return [*self.window.system, *paired(self.messages[self.window.start - self.first_seq :])]

    def in_window(self) -> list[Message]:
        """The session's messages from the window's start on, as the very objects that it stores."""
        stored = [*self._stored, *self.messages[len(self._stored) :]]
        return stored[self.window.start - self.first_seq :]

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

    async def open(self, guard: GuardrailRunner, record: Callable[[], RunRecord]) -> None:
        """Wait for the session, and load its history into this log and the run's state."""
        stored = await self._load(record)
        if stored:
            self._stored, self.messages = stored, guard.history(stored)
        elif self._given:
            self.messages = paired(await guard.outside_history(self._given))
            self.changes.messages = list(self.messages)
        if self.messages:
            self._state.load(self.window, self.messages)
            for result in missing_results(self.messages):  # The run that made the calls died.
                self.append(result)
            in_order = paired(self.messages) if stored else self.messages
            self._view = [*self.window.system, *in_order]
            self._viewed = len(self.messages)
        if self._saved_values != _EMPTY_STATE:
            self.values.update(json.loads(self._saved_values) | self.values)
            guard.notice(self._saved_values)

    async def read(self, start: int, end: int | None) -> list[Message]:
        """Part of the whole session, whether it is loaded or not."""
        end, first = self.end if end is None else min(end, self.end), self.first_seq
        before: list[Message] = []
        if start < min(first, end):
            before = await self.store.sessions.read(
                self.owner.user_id, self.id, start, min(first, end)
            )
        return before + self.messages[max(start - first, 0) : max(end - first, 0)]

    def append(self, message: Message) -> None:
        self.messages.append(message)
        self.changes.messages.append(message)
        self._state.apply(message)

    def add_entries(self, *entries: "Entry") -> None:
        """Queue entries for the conversation's followers."""
        self.changes.entries += entries

    def add_statements(self, *statements: "Statement") -> None:
        """Queue writes that must share the next commit's transaction."""
        self.changes.statements += statements

    def add_request(self, request: StoredApproval) -> None:
        self.changes.approvals.append(request)

    def close_request(self, claim: Claim) -> None:
        self.changes.claims.append(claim)

    def reopen_request(self, request: StoredApproval, claim: Claim) -> None:
        """Undo `claim`, because the call that it allowed never began."""
        self.changes.reopened = replace(request, decided_at=claim.at)

    def keep_no_record(self) -> None:
        self.keeps_record = False

    def end_at(self, answer: Message) -> None:
        """Leave out what was said after a run that is only being reported again."""
        while self.messages[-1] is not answer:
            self.messages.pop()
        self._view = [*self.window.system, *paired(self.messages)]
        self._viewed = len(self.messages)

    def move_window(self, first: Message) -> None:
        skipped = self.window.start - self.first_seq
        at = next((n for n, message in enumerate(self.messages) if message is first), 0)
        if at > skipped:
            dropped, budget = self.messages[skipped:at], self._spec.max_history_tokens
            self.window = self.changes.window = moved_window(
                self.window, dropped, first, budget=budget
            )
            self._state.leave_window(dropped)

    async def hold(self, record: RunRecord) -> None:
        """Take the session's lease in the store, unless this run already has it."""
        if self.lease is None:
            try:
                self.lease = await self.store._acquire(
                    record,
                    keep_record=self.keeps_record,
                    load=type(self) is not BoundLog,
                    is_new=self._is_new,
                    deciding=self._decision.request.id if self._decision else None,
                )
            except (SessionErasedError, ApprovalError):
                self.keeps_record = False  # A record would write the forgotten user back.
                raise
            self.earlier = self.lease.earlier

    async def check_lease(self) -> None:
        """Raise if the lease is lost, as it is once the user has been forgotten."""
        if self.lease:
            await self.lease.check()

    def fencing(self) -> AbstractContextManager[None]:
        """Within this block, writes to memory and the graph fail once the lease is lost."""
        return self.lease.fencing() if self.lease else _UNFENCED

    def save_values(self, guard: GuardrailRunner) -> ConfigError | None:
        """Queue `ctx.state` for the next commit if it has changed, or say why it cannot be."""
        if not (self.values or self._saved_values != _EMPTY_STATE):
            return None
        try:
            text = json.dumps(self.values, allow_nan=False, separators=(",", ":"))
            if len(text) > MAX_STATE_BYTES:
                raise ValueError(
                    f"it has {len(text):,} bytes, and the limit is {MAX_STATE_BYTES:,}"
                )
        except (TypeError, ValueError, RecursionError) as error:
            return ConfigError(f"ctx.state was not saved, as it must be JSON: {error}.")
        if text != self._saved_values:
            self._saved_values, self.changes.state = text, guard.mask(text, in_json=True)
        return None

    async def commit(self, record: RunRecord | None = None) -> None:
        """Write what is unsaved. Once begun, a write goes on even if the run is cancelled."""
        if not self.durable:
            return
        try:
            await self._write(await self._take_changes(), record)
        except Exception:
            self._write_failed = True  # What follows would not make sense without what was lost.
            raise

    async def close(self, record: Callable[[], RunRecord | None]) -> None:
        """The last write, after which the session is free whether or not that succeeded."""
        last, kept = Changes(), None
        try:
            if not self._write_failed:
                last = await self._last_changes()
            kept = record()
        finally:
            lease, self.lease = self.lease, None
            if lease:
                self.keeps_record = False  # If this fails, the record may have been erased.
                await lease.finish(last, kept)
            elif kept:
                await self.store.runs._put(kept)

    async def close_after_answer(self, amended: RunRecord | None) -> None:
        """`close`, for a run whose record has been committed, and may have grown since."""
        if amended and self.lease:
            from shirube.store import runs

            self.add_statements(runs.amend(amended))
        await self.close(lambda: None)

    async def _load(self, record: Callable[[], RunRecord]) -> Sequence[Message]:
        return ()

    async def _write(self, changes: Changes, record: RunRecord | None) -> None:
        assert self.lease
        await self.lease.write(changes, record)

    async def _last_changes(self) -> Changes:
        return await self._take_changes()

    async def _take_changes(self) -> Changes:
        entries = self.placeholders.take_unsaved() if self.placeholders else {}
        if entries and (type(self) is BoundLog or not self.lease or self.owner == (None, None)):
            await self.vault.save(self.owner, entries)
            entries = {}
        changes, self.changes = self.changes, Changes()
        changes.vault = entries  # Otherwise they share the lease's transaction.
        return changes


class StoreLog(SessionLog):
    """A session in the store. Only its context window is loaded, as a rule."""

    async def _load(self, record: Callable[[], RunRecord]) -> Sequence[Message]:
        await self.hold(record())
        lease, earlier, budget = self.lease, self.earlier, self._spec.max_history_tokens
        assert lease
        self._saved_values = lease.state
        ids = self.owner.user_id, self.id
        if earlier and earlier.status == "completed":  # The window may have moved past it since.
            finished = await self.store.sessions.read(*ids, earlier.first_seq, earlier.end_seq)
            if finished and finished[-1].run_id == earlier.id and mark(finished[-1], "final"):
                self.first_seq, self.window = earlier.first_seq, Window(earlier.first_seq)
                return finished
        # The window was placed for a smaller budget, or may hide an attempt at this run.
        if lease.window.start and (earlier or budget > lease.window.budget):
            self.changes.window = self.window
            return await self.store.sessions.read(*ids, 0, lease.window.start) + lease.messages
        self.first_seq, self.window = lease.window.start, lease.window
        return lease.messages


class BoundLog(SessionLog):
    """A session object that the agent was given. The store keeps only requests and records."""

    _lock: AsyncExitStack | None = None

    @property
    def durable(self) -> bool:
        return self._lock is not None

    @property
    def _session(self) -> "Binding":
        assert self._spec.session
        return self._spec.session

    def prompt_marks(self) -> dict[str, Any]:
        return {"user": user_mark(self.id, self.owner.user_id)}

    async def close(self, record: Callable[[], RunRecord | None]) -> None:
        try:
            await super().close(record)
        finally:
            lock, self._lock = self._lock, None
            if lock:
                await lock.aclose()

    async def _load(self, record: Callable[[], RunRecord]) -> Sequence[Message]:
        lock = AsyncExitStack()
        await lock.enter_async_context(self._session.lease())
        self._lock = lock
        if self.keeps_record:
            await self.hold(record())
        messages = await self._session.history()
        if first_user(messages) not in (None, self.prompt_marks()["user"]):
            raise RunConflictError(
                f"Session {self.id!r} belongs to another user. To serve several users with one "
                "agent, pass session_id= to run() instead of session= to the agent."
            )
        states = [m for m in messages if m.role == "system" and mark(m, "session_state")]
        if not states:
            return messages
        self._saved_values = mark(states[-1], "session_state")
        return [message for message in messages if not mark(message, "session_state")]

    async def _write(self, changes: Changes, record: RunRecord | None) -> None:
        messages = changes.messages
        if changes.state is not None:
            messages = [*messages, Message("system", extra={"session_state": changes.state})]
        # Two places cannot share a transaction. In this order, a crash repeats nothing.
        if self.lease and (changes.claims or changes.approvals):
            await self.lease.write(Changes(approvals=changes.approvals, claims=changes.claims))
        await self._session.append(messages)
        if self.lease and (changes.reopened or changes.statements or record):
            rest = Changes(reopened=changes.reopened, statements=changes.statements)
            await self.lease.write(rest, record)

    async def _last_changes(self) -> Changes:
        await self.commit()
        await self._take_changes()  # With no lock, only the vault is written.
        return Changes()
