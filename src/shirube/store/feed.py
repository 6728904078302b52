"""What a session holds besides its messages: numbered entries, and the state that they change.

Only the holder of a session's lease adds messages. Anyone adds an entry, such as a message that
waits for the agent, or a notice. An entry keeps the session's length at the time, which places it
among the messages. Every write begins on the session's row, so all of them have one order.
"""

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from shirube.store.database import Rows, Statement
from shirube.store.encoding import from_json, to_json
from shirube.store.records import Claim, StoredApproval

Key: TypeAlias = tuple[str, str]  # A user's id, or "" for none, and a session's.
Status: TypeAlias = Literal["idle", "working", "waiting_for_staff", "with_staff"]

ESCALATED: tuple[Status, ...] = ("waiting_for_staff", "with_staff")
VERSION_STEP = 4  # What each message, entry or batch of text adds to `Head.version`.
SESSION = "user_id = ? AND session_id = ?"


class Head(NamedTuple):
    """A session's row. Each of `queued` to `interrupted` is the number of an entry.

    Attributes:
        version: Differs whenever there is something new for a follower. -1 if there is no row.
        status: Who has the next word.
        holder: The token of the lease, if one is held and has not run out.
        overdue: Whether the escalation has passed `expires_at`.
        epoch: When the row was made, which tells it from a deleted one with the same id.
        length: How many messages it has.
        updates: How many entries it has had.
        queued: The last entry that the model is to read.
        taken: The last of those that has been copied into the messages.
        asked: The last entry that calls for an answer.
        answered: The last of those that has had an answer, a notice or an escalation.
        stopped: The last of those whose answer the user has stopped.
        interrupted: The last stop or escalation. A run that began before it must end.
        attempts: How many runs have set out to answer since one last ended.
        agent: The agent that is to answer.
        staff: Who has taken the conversation over. The user is shown `staff_name`.
        expires_at: When staff will have kept the user waiting too long.
    """

    version: int = -1
    status: Status = "idle"
    holder: str | None = None
    overdue: bool = False
    epoch: int = 0
    length: int = 0
    updates: int = 0
    queued: int = 0
    taken: int = 0
    asked: int = 0
    answered: int = 0
    stopped: int = 0
    interrupted: int = 0
    attempts: int = 0
    agent: str | None = None
    title: str | None = None
    updated_at: float = 0.0
    escalated_at: float | None = None
    reason: str | None = None
    staff: str | None = None
    staff_name: str | None = None
    expires_at: float | None = None

    @property
    def exists(self) -> bool:
        return self.version >= 0

    @property
    def escalated(self) -> bool:
        return self.escalated_at is not None

    @property
    def owes_answer(self) -> bool:
        """Whether the agent has something to answer."""
        return self.asked > self.answered and not self.escalated


class Entry(NamedTuple):
    """A row of `updates`. Text in `data` is masked. The fields after `id` are set by the store.

    Attributes:
        kind: `user`, `staff` or `notice`, which are in the transcript; `event` or `note`, which
            only the model reads; `status`, after which followers are told the status; or the
            type of an update.
        seq: How many messages came before it.
        status: The conversation's status once it was written.
    """

    kind: str
    data: Mapping[str, Any] = {}
    id: str | None = None
    number: int = 0
    seq: int = 0
    status: Status = "idle"
    created_at: float = 0.0


SELECT_ENTRIES = f"SELECT {', '.join(Entry._fields)} FROM updates WHERE {SESSION}"


def new_epoch() -> int:
    return time.time_ns() // 1000


def status_sql(now: str) -> str:
    return f"""CASE WHEN staff IS NOT NULL THEN 'with_staff'
        WHEN escalated_at IS NOT NULL THEN 'waiting_for_staff'
        WHEN asked > answered OR held_until >= {now} THEN 'working' ELSE 'idle' END"""


def version_sql(now: str) -> str:
    """A lease or an escalation that runs out changes the version too, though nothing is written."""
    return f"""(epoch + {VERSION_STEP} * (length + updates + drafted)
        + CASE WHEN held_until = 0 THEN 0 WHEN held_until >= {now} THEN 1 ELSE 0 END
        + CASE WHEN expires_at IS NULL THEN 0 WHEN expires_at <= {now} THEN 2 ELSE 0 END)"""


@functools.cache
def head_sql(now: str) -> str:
    """The columns of a `Head`, for a SELECT or RETURNING on `sessions`."""
    holder = f"CASE WHEN held_until >= {now} THEN holder END"
    overdue = f"coalesce(expires_at <= {now}, FALSE)"
    return ", ".join([version_sql(now), status_sql(now), holder, overdue, *Head._fields[4:]])


def read_head(key: Key, now: str) -> Statement:
    return Statement(f"SELECT {head_sql(now)} FROM sessions WHERE {SESSION}", key)


def head_from(rows: Rows) -> Head:
    return Head(*rows[0]) if rows else Head()


def entries_from(rows: Rows) -> list[Entry]:
    return [Entry(kind, from_json(data), *rest) for kind, data, *rest in rows]


def entries_for(closed: Sequence[Claim], opened: Sequence[StoredApproval]) -> list[Entry]:
    """Tell followers of requests, whichever process makes or decides them."""
    return [
        *(Entry("request.closed", {"id": it.approval_id, "outcome": it.status}) for it in closed),
        *(Entry("approval.requested", {"id": it.id}) for it in opened),
    ]


def append(key: Key, entries: Sequence[Entry], now: str) -> list[Statement]:
    """Adds `entries`. Put it after whatever else its batch does to the session."""
    count = Statement(
        f"UPDATE sessions SET updates = updates + ? WHERE {SESSION}", (len(entries), *key)
    )
    return [count, *insert(key, entries, now)] if entries else []


def insert(key: Key, entries: Sequence[Entry], now: str) -> list[Statement]:
    """As `append`, for a batch that has already counted the entries in `updates`."""
    rows = " UNION ALL ".join(["SELECT ? AS back, ? AS kind, ? AS id, ? AS data"] * len(entries))
    sql = f"""
        INSERT INTO updates (created_at, user_id, session_id, number, seq, status, kind, id, data)
        SELECT ?, user_id, session_id, updates - back, length, {status_sql(now)}, kind, id, data
        FROM sessions, ({rows}) added WHERE {SESSION}"""
    values = [
        value
        for place, entry in enumerate(entries, 1)
        for value in (len(entries) - place, entry.kind, entry.id, to_json(entry.data))
    ]
    return [Statement(sql, (time.time(), *values, *key))] if entries else []


def drop_draft(key: Key) -> Statement:
    """Deletes the text of the reply that was being written."""
    return Statement(f"DELETE FROM drafts WHERE {SESSION}", key)
