"""Changes to a session that need no lease, such as accepting a message or escalating.

Each is a pure function from the session's `Head` to an `Edit`. `apply` writes the edit only if
that head still stands, and otherwise asks the function again. So of two that race, one comes
wholly first.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from shirube.errors import RunConflictError
from shirube.store import feed
from shirube.store.database import Conflict, Statement
from shirube.store.feed import Entry, Head, Key
from shirube.store.workers import Connection

_CREATE = """
INSERT INTO sessions (user_id, session_id, updated_at, epoch) VALUES (?, ?, ?, ?)
ON CONFLICT (user_id, session_id) DO NOTHING"""
_NOT_ESCALATED = dict.fromkeys(["escalated_at", "reason", "staff", "staff_name", "expires_at"])


class Edit(NamedTuple):
    """New values for columns of the session's row, entries to add, and other SQL to run."""

    columns: Mapping[str, Any] = {}
    entries: Sequence[Entry] = ()
    statements: Sequence[Statement] = ()


def apply(
    connection: Connection,
    key: Key,
    now: str,
    decide: Callable[[Head], Edit | None],
    also: Sequence[Statement] = (),
) -> tuple[Head, bool]:
    """The head afterwards, and whether `decide` changed it. An overdue escalation ends first.

    `also` is written with the edit of `decide`.
    """
    while True:
        head = feed.head_from(connection.read(feed.read_head(key, now))[0])
        if head.overdue:
            edit = _end_escalation(head, "nobody_available")
        elif decided := decide(head):
            edit = decided._replace(statements=[*decided.statements, *also])
        else:
            return head, False
        try:
            after = feed.head_from(connection.write(*_statements(key, now, head, edit))[-1])
        except Conflict:
            continue
        if not head.overdue:
            return after, True


def _statements(key: Key, now: str, head: Head, edit: Edit) -> list[Statement]:
    epoch = head.epoch if head.exists else feed.new_epoch()
    entries = [*edit.entries, *([Entry("status")] if edit.columns else ())]
    columns = {**edit.columns, "updates": head.updates + len(entries)}
    columns["updated_at"] = time.time()
    update = f"""
        UPDATE sessions SET {", ".join(f"{name} = ?" for name in columns)}
        WHERE {feed.SESSION} AND epoch = ? AND updates = ? AND (holder = ? OR held_until < {now})"""
    values = (*columns.values(), *key, epoch, head.updates, head.holder or "")
    return [
        *(() if head.exists else [Statement(_CREATE, (*key, time.time(), epoch))]),
        Statement(update, values, required=True),
        *feed.insert(key, entries, now),
        *edit.statements,
        *([feed.drop_draft(key)] if "escalated_at" in columns else ()),
        feed.read_head(key, now),
    ]


def notice(code: str, **details: Any) -> Entry:
    return Entry("notice", {"code": code, **details})


def accept(head: Head, entry: Entry, agent: str, timeout: float) -> Edit:
    """Queue a user's message, or an event, for `agent` to answer."""
    number = head.updates + 1
    columns: dict[str, Any] = {"queued": number, "asked": number, "agent": agent}
    if head.staff and entry.kind == "user" and head.expires_at is None:
        columns["expires_at"] = time.time() + timeout
    return Edit(columns, [entry])


def stop(head: Head, key: Key) -> Edit | None:
    """Call off the answer. A run under way is left to end it, so that its text comes first."""
    if head.status != "working":
        return None
    if head.holder:
        return Edit({"stopped": head.asked, "interrupted": head.updates + 1})
    return give_up(head, key, "stopped", head.asked)


def give_up(head: Head, key: Key, code: str, answered: int) -> Edit:
    """End, with a notice, what no run is answering. One that died may have left a draft."""
    entries = [Entry("text.reset"), notice(code)]
    return Edit({"answered": answered, "attempts": 0}, entries, [feed.drop_draft(key)])


def escalate(head: Head, reason: str, timeout: float) -> Edit | None:
    if head.escalated:
        return None
    columns = _silence_agent(head) | {"reason": reason, "expires_at": time.time() + timeout}
    return Edit(columns, [notice("escalated")])


def take_over(head: Head, by: str, name: str, *, force: bool, timeout: float) -> Edit | None:
    if head.staff == by:
        return None
    if head.staff and not force and time.time() - head.updated_at < timeout:
        raise RunConflictError(
            f"{head.staff!r} already has this conversation. To replace them, pass force=True."
        )
    columns = {"queued": head.updates + 1} if head.escalated else _silence_agent(head)
    columns |= {"staff": by, "staff_name": name, "expires_at": None}
    return Edit(columns, [notice("staff_joined", author=name)])


def reply(head: Head, entry: Entry, by: str) -> Edit:
    _check_staff(head, by)
    entry = entry._replace(data={**entry.data, "author": head.staff_name})
    return Edit({"queued": head.updates + 1, "answered": head.asked, "expires_at": None}, [entry])


def hand_back(head: Head, by: str, note: Entry | None) -> Edit:
    if head.status != "waiting_for_staff":
        _check_staff(head, by)
    return _end_escalation(head, "staff_left" if head.staff else "escalation_cancelled", note)


def cancel_escalation(head: Head) -> Edit | None:
    return _end_escalation(head, "escalation_cancelled") if head.escalated else None


def _silence_agent(head: Head) -> dict[str, Any]:
    number = head.updates + 1
    return {
        "escalated_at": time.time(),
        "interrupted": number,
        "queued": number,
        "answered": head.asked,
        "attempts": 0,
    }


def _end_escalation(head: Head, code: str, note: Entry | None = None) -> Edit:
    """What the user wrote meanwhile, and staff did not reply to, falls to the agent."""
    entries = [notice(code, author=head.staff_name), *([note] if note else ())]
    return Edit({**_NOT_ESCALATED, "queued": head.updates + len(entries)}, entries)


def _check_staff(head: Head, by: str) -> None:
    if head.staff != by:
        who = repr(head.staff) if head.staff else "No member of staff"
        raise RunConflictError(f"{who} has this conversation. Call take_over(by={by!r}) first.")
