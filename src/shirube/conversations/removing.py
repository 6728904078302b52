"""Takes back the end of a conversation, or deletes all of it.

A rewind marks messages, and does not delete them: runs' records refer to them by place, and a call
that was left in doubt must stay so.
"""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from shirube._concurrency import off_loop
from shirube.conversations import transcript
from shirube.conversations.stored import Stored
from shirube.conversations.timeline import Cursor, Item, Logged
from shirube.conversations.values import UnknownMessageError
from shirube.conversations.watching import announce
from shirube.errors import RunConflictError
from shirube.history import NOTICE, mark, missing_results, with_marks
from shirube.messages import Message
from shirube.runtime.spec import AgentSpec
from shirube.runtime.tool_calls import NOT_RUN
from shirube.store import edits, feed, rewinds, transcripts
from shirube.store.database import UNBOUNDED
from shirube.store.edits import Edit
from shirube.store.feed import Entry, Head
from shirube.store.leases import SessionLease
from shirube.store.records import Changes, Claim, Window
from shirube.tools.results import cut

_LONGEST_RESULT = 1000
_SAID = ("user", "staff", "notice", "event", "note")
_ESCALATION_STARTS = ("escalated", "staff_joined")
_ESCALATION_ENDS = ("staff_left", "nobody_available", "escalation_cancelled")


async def rewind(stored: Stored, message_id: str) -> None:
    await _find(stored, message_id)
    answered = 0

    def stop(head: Head) -> Edit | None:
        nonlocal answered
        _refuse_if_escalated(stored, head)
        answered = head.answered  # An earlier message that the stop cuts off is still owed.
        return edits.stop(head, stored.key)

    head, _ = await stored.edit(stop)
    lease = await stored.hold(head)
    try:
        while True:
            try:
                run_ids = await _take_back(stored, lease, message_id, answered=answered)
                break
            except rewinds.Changed:
                continue
        await _delete_memories(stored, run_ids=run_ids)
    finally:
        await lease.release()
    announce(stored.db, stored.key, await stored.head())


async def delete(stored: Stored) -> None:
    """The session goes first. A run that is still under way can then add nothing to memory."""
    await stored.spec.store.sessions.clear(stored.user_id, stored.session_id)
    announce(stored.db, stored.key, Head())
    await _delete_memories(stored, session_id=stored.session_id)


async def _find(stored: Stored, message_id: str) -> Item:
    item = await transcript.find(stored, message_id)
    if (item.kind if isinstance(item, Entry) else item.message.role) != "user":
        raise UnknownMessageError(
            f"Message {message_id!r} is not the user's, so it cannot be rewound."
        )
    return item


def _refuse_if_escalated(stored: Stored, head: Head) -> None:
    if head.escalated:
        raise RunConflictError(
            f"Conversation {stored.session_id!r} is with staff, or waiting for them. It can be "
            "rewound once the agent is back."
        )


async def _take_back(
    stored: Stored, lease: SessionLease, message_id: str, *, answered: int
) -> set[str]:
    """Returns the ids of the runs that were taken back."""
    store, key, head = stored.spec.store, stored.key, await stored.head()
    _refuse_if_escalated(stored, head)
    entries, logged = await _from(stored, await _find(stored, message_id))
    messages = [item.message for item in logged]
    items: list[Item] = [*entries, *logged]
    ids = [transcript.message_id(it) for it in items if transcript.is_shown(it)]
    # Some servers give every reply's call the same id.
    asked = {(mark(it, "approval"), it.run_id, it.tool_call_id) for it in messages}
    pending = await store.approvals.pending(user_id=key[0], session_id=key[1], decider=None)
    made = [it for it in pending if (it.id, it.run_id, it.call_id) in asked]

    kept = lease.messages[: max(logged[0].seq - lease.window.start, 0) if logged else None]
    answered = max(answered, _last_answered(kept))  # The run may have ended before it heard.
    if unanswered := await _first_left_unanswered(stored, head, entries=entries, logged=logged):
        answered = min(answered, unanswered.number - 1)
    changes = Changes(
        messages=[*map(_rewound, missing_results(messages)), *_side_effects(stored.spec, messages)],
        claims=[Claim(it.id, "withdrawn", None) for it in made],
        window=Window(),
        entries=[Entry("text.reset"), Entry("messages.removed", {"ids": ids})],
        statements=rewinds.statements(
            key,
            head,
            replaced={it.seq: _rewound(it.message) for it in logged},
            dropped_entries=[it.number for it in entries],
            message_ids=ids,
            answered=answered,
        ),
    )
    await lease.write(changes)
    return {message.run_id for message in messages if message.run_id}


async def _from(stored: Stored, first: Item) -> tuple[list[Entry], list[Logged]]:
    """`first` and all that was said after it."""
    if isinstance(first, Entry):
        query = transcripts.entries_from(stored.key, first.number, UNBOUNDED)
    else:
        query = transcripts.entries_after_message(stored.key, first.seq)
    [rows] = await stored.db.read(query)
    entries = [entry for entry in feed.entries_from(rows) if entry.kind in _SAID]
    if ending := await _end_of_open_escalation(stored, entries):
        entries.remove(ending)
    numbers = {entry.number for entry in entries}

    messages = await stored.spec.store.sessions.read(stored.user_id, stored.session_id, first.seq)
    following = [*messages[1:], None]
    logged = [Logged(first.seq + at, it, following=following[at]) for at, it in enumerate(messages)]
    if isinstance(first, Entry):  # What the agent said before it had read this is no reply to it.
        copies = (at for at, it in enumerate(messages) if mark(it, "entry") in numbers)
        logged = logged[next(copies, len(logged)) :]
    return entries, [it for it in logged if mark(it.message, "entry") in (None, *numbers)]


def _last_answered(messages: Sequence[Message]) -> int:
    """The last entry whose copy is followed by an answer."""
    copied = answered = 0
    for message in messages:
        copied = mark(message, "entry") or copied
        if mark(message, "final"):
            answered = copied
    return answered


async def _first_left_unanswered(
    stored: Stored, head: Head, *, entries: Sequence[Entry], logged: Sequence[Logged]
) -> Entry | None:
    """The first message of the user's that has no ending once `entries` and `logged` are gone.

    Messages sent in quick succession share one answer, which goes with the last of them.
    """
    numbers, seqs, first = {it.number for it in entries}, {it.seq for it in logged}, None
    async for item, _ in transcript.backwards(stored, Cursor.at(head)):
        if isinstance(item, Logged):
            is_kept = item.seq not in seqs and not mark(item.message, "rewound")
            if is_kept and mark(item.message, "final"):
                break
        elif item.number not in numbers and transcript.is_shown(item):
            if item.kind != "user":
                break
            first = item
    return first


async def _end_of_open_escalation(stored: Stored, entries: Sequence[Entry]) -> Entry | None:
    """The notice among `entries` that ends an escalation which began before them.

    It stays, or the user and the model would both be left to think that staff are still there.
    """
    ending = next((it for it in entries if it.data.get("code") in _ESCALATION_ENDS), None)
    if ending is None:
        return None
    [rows] = await stored.db.read(transcripts.notices_before(stored.key, entries[0].number))
    codes = (entry.data["code"] for entry in feed.entries_from(rows))
    latest = next((it for it in codes if it in (*_ESCALATION_STARTS, *_ESCALATION_ENDS)), None)
    return ending if latest in _ESCALATION_STARTS else None


def _rewound(message: Message) -> Message:
    return with_marks(message, rewound=True)


def _side_effects(spec: AgentSpec, messages: Sequence[Message]) -> list[Message]:
    """A notice for the model of the calls among `messages` that may have changed something."""
    results, lines, arguments = [], [], dict[str | None, str]()
    for it in (*messages, *missing_results(messages)):
        arguments.update({call.id: call.arguments for call in it.tool_calls})  # Ids may recur.
        if _had_effect(spec, it):
            results.append(it)
            outcome = cut(it.text, _LONGEST_RESULT)
            lines.append(f"- {it.name}({arguments.get(it.tool_call_id)}): {outcome}")
    if not results:
        return []
    said = "The user took back part of this conversation. These calls in it were not undone:"
    marks: dict[str, object] = {"notice": "rewind"}
    marks |= {key: True for key in ("untrusted", "public") for it in results if mark(it, key)}
    text = "\n".join([f"{NOTICE} {said}", *lines])
    return [Message("user", text, created_at=datetime.now(UTC), extra=marks)]


def _had_effect(spec: AgentSpec, result: Message) -> bool:
    if result.role != "tool" or mark(result, "handoff") or NOT_RUN in result.text:
        return False
    tool = spec.agent_named(result.agent or "").tools.get(result.name or "")
    held = mark(result, "status") in ("invalid", "denied", "pending")
    return not (held or mark(result, "read_only") or (tool and tool.read_only))


async def _delete_memories(
    stored: Stored, *, run_ids: Collection[str] = (), session_id: str | None = None
) -> None:
    for holder in (stored.spec.memory, stored.spec.graph) if stored.user_id else ():
        if delete_from := getattr(holder, "delete_from", None):
            await off_loop(
                delete_from, user_id=stored.user_id, run_ids=sorted(run_ids), session_id=session_id
            )
