"""Accepts what is said in a conversation: a user's message, an event, or a reply from staff."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from shirube._options import check_id
from shirube.conversations import answering, removing
from shirube.conversations.answering import Caller, Sent
from shirube.conversations.stored import Stored
from shirube.conversations.transcript import OWN_ID_PREFIX
from shirube.conversations.values import ConversationLimitError, MessageIdReusedError
from shirube.conversations.viewer import Viewer
from shirube.errors import ConfigError, GuardrailTripwireError
from shirube.guardrails.runner import Blocked
from shirube.messages import Content, Message
from shirube.runtime.arguments import check_metadata, check_prompt
from shirube.runtime.inbox import QUESTIONS
from shirube.runtime.records import metadata_json
from shirube.store import backlog, edits, feed, transcripts
from shirube.store.edits import Edit
from shirube.store.feed import Entry, Head
from shirube.store.workers import Connection

MAX_UNANSWERED = 32


async def send(
    caller: Caller,
    prompt: Content,
    *,
    id: str | None,
    deps: Any,
    metadata: Mapping[str, Any] | None,
    replaces: str | None,
) -> str:
    stored, prompt, id = caller.stored, check_prompt(prompt), _checked(id)
    if id == replaces:
        raise MessageIdReusedError(f"The message that replaces {id!r} needs an id of its own.")
    if metadata is not None:
        check_metadata(metadata)
    # Messages stay in the order of the calls, however long the guardrails take over each.
    async with stored.spec.store._engine.leases.queue.held(("send", *stored.key)):
        await _check_limits(stored, id)
        if stored.spec.rails.input:
            deps = await caller.deps(deps)
        viewer = Viewer(stored)
        try:
            masked = await viewer.check_prompt(prompt, deps, metadata or {})
        except (Blocked, GuardrailTripwireError) as block:
            # A tripwire's reason is for the developer, unless it only says how long is too long.
            name = getattr(block, "guardrail", None)
            for_user = isinstance(block, Blocked) or name == "max_input_chars"
            notice = edits.notice(
                "blocked", text=block.reason if for_user else None, guardrail=name
            )
            notice = notice._replace(id=id)
            await _add(stored, viewer, notice, edit=lambda _: Edit({}, [notice]))
            return id
        data = {"content": Message("user", masked).to_dict()["content"]}
        if metadata:
            data["metadata"] = await viewer.mask(metadata_json(metadata), own=False)
        if replaces is not None and not await _is_stored(stored, id):
            await removing.rewind(stored, replaces)
        await _ask(caller, viewer, Entry("user", data, id), deps=deps, metadata=metadata)
    return id


async def notify(caller: Caller, text: str, id: str | None) -> str:
    id, viewer = _checked(id), Viewer(caller.stored)
    entry = Entry("event", {"content": await viewer.mask(text, own=False)}, id)
    await _ask(caller, viewer, entry)
    return id


async def reply(stored: Stored, text: str, *, by: str, id: str | None) -> str:
    """Staff chose to tell the user these values, so from now on they count as the user's own."""
    id, viewer = _checked(id), Viewer(stored)
    longest = stored.spec.rails.security.max_input_chars
    if longest is not None and len(text) > longest:
        raise ConfigError(f"The reply has {len(text):,} characters, and the limit is {longest:,}.")
    entry = Entry("staff", {"content": await viewer.mask(text, own=True), "by": by}, id)
    await _add(stored, viewer, entry, edit=lambda head: edits.reply(head, entry, by))
    return id


async def _ask(
    caller: Caller,
    viewer: Viewer,
    entry: Entry,
    *,
    deps: Any = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    spec = caller.stored.spec
    head, added = await _add(
        caller.stored,
        viewer,
        entry,
        edit=lambda head: edits.accept(head, entry, spec.name, timeout=spec.escalation_timeout),
    )
    if head.owes_answer:
        answering.answer(caller, head, Sent(head.asked, deps, metadata) if added else None)


async def _add(
    stored: Stored, viewer: Viewer, entry: Entry, *, edit: Callable[[Head], Edit]
) -> tuple[Head, bool]:
    def decide(connection: Connection, head: Head) -> Edit | None:
        same_id = transcripts.entry_with_id(stored.key, entry.id)
        may_be_retry = head.updates > 0
        for earlier in feed.entries_from(connection.read(same_id)[0]) if may_be_retry else ():
            if _is_retry(earlier, entry):
                return None
            raise MessageIdReusedError(
                f"The message id {entry.id!r} was already used for another message. Repeat an id "
                "only to retry the same one."
            )
        if entry.kind in QUESTIONS and head.asked - head.answered >= MAX_UNANSWERED:
            count = backlog.count_questions(stored.key, after=head.answered)
            [[(unanswered,)]] = connection.read(count)
            if unanswered >= MAX_UNANSWERED:
                raise ConversationLimitError(
                    f"This conversation has {MAX_UNANSWERED} unanswered messages. Let it catch up."
                )
        return edit(head)

    return await stored.edit_reading(decide, viewer.take_values())


async def _is_stored(stored: Stored, id: str) -> bool:
    [rows] = await stored.db.read(transcripts.entry_with_id(stored.key, id))
    return bool(rows)


def _is_retry(one: Entry, other: Entry) -> bool:
    """A user's message that was blocked is a notice, with no text to compare."""
    if "notice" in (kinds := {one.kind, other.kind}):
        return kinds <= {"notice", "user"}
    return (one.kind, one.data["content"]) == (other.kind, other.data["content"])


async def _check_limits(stored: Stored, id: str) -> None:
    """A retry, or a message that staff will answer, costs nothing, so neither is refused."""
    if not (limits := stored.spec.middleware.admit):
        return
    rows, retried = await stored.db.read(
        stored.read_head(), transcripts.entry_with_id(stored.key, id)
    )
    if not (retried or feed.head_from(rows).escalated):
        for admit in limits:
            await admit(stored.spec.store, stored.user_id)


def _checked(id: str | None) -> str:
    if id is None:
        return f"msg_{os.urandom(12).hex()}"
    check_id("id", id)
    if id.startswith(OWN_ID_PREFIX):
        raise ConfigError(f"Ids that begin with {OWN_ID_PREFIX!r} are Shirube's own. Pick another.")
    return id
