"""Copies what was said outside a run into its session's messages, so that the model reads it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from shirube.history import NOTICE
from shirube.messages import Content, Message
from shirube.store import backlog
from shirube.store.feed import Entry

if TYPE_CHECKING:
    from shirube.runtime.run import Run

QUESTIONS = ("user", "event")  # The kinds of entry that call for an answer.

_INTRODUCTIONS = {
    "event": "This has just happened. The user has not been told, so tell them what they need:",
    "staff": "{author}, a member of staff, wrote to the user:",
    "note": "Staff left you this note, which the user has not seen:",
}
_NOTICES = {
    "escalated": "A member of staff was asked to join. You were silent from here on.",
    "staff_joined": "{author}, a member of staff, took over the conversation.",
    "staff_left": "{author} has handed the conversation back to you.",
    "nobody_available": "No member of staff was available. The user was told, and you are back.",
    "escalation_cancelled": "The request for a member of staff was called off, and you are back.",
}


def take(run: "Run", entries: Sequence[Entry], *, as_prompts: bool) -> None:
    """Add `entries` to the run's next commit. With `as_prompts`, they are the run's to answer."""
    log, end = run.log, run.log.end
    for entry in entries:
        if (content := content_of(entry)) is None:
            continue
        marks: dict[str, Any] = {"entry": entry.number}
        if entry.kind != "user":
            marks["notice"] = entry.kind
        elif entry.seq < end:  # Its writer had not read all that now comes before it.
            marks["queued"] = True
        message = Message(
            "user",
            content,
            created_at=datetime.fromtimestamp(entry.created_at, UTC),
            agent=run.state.agent.name,
            run_id=run.id if as_prompts else None,
            extra=marks,
        )
        log.append(*run.guard.history([message]))
    if entries:
        log.add_statements(backlog.mark_taken(log.key, entries[-1].number))


def content_of(entry: Entry) -> Content | None:
    """What the model reads for an entry, if anything."""
    kind, data, author = entry.kind, entry.data, entry.data.get("author")
    if kind == "user":
        return Message.from_dict({"role": "user", "content": data["content"]}).content
    if kind in _INTRODUCTIONS:
        return f"{NOTICE} {_INTRODUCTIONS[kind].format(author=author)}\n{data['content']}"
    if kind == "notice" and data["code"] in _NOTICES:
        return f"{NOTICE} {_NOTICES[data['code']].format(author=author)}"
    return None
