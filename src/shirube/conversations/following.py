"""Follows a conversation from a cursor.

A follower pulls from the store as its reader asks, a page at a time. So it holds no connection, a
slow reader builds up no backlog, and a live update and a replayed one come from the same code.
"""

import contextlib
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Hashable, Iterator
from typing import Any

from shirube.conversations import timeline, transcript
from shirube.conversations.drafts import read_draft, read_more, text_after
from shirube.conversations.stored import Stored
from shirube.conversations.timeline import Cursor, Item, Logged
from shirube.conversations.updates import Change, changes_for
from shirube.conversations.values import ConversationLimitError, Update
from shirube.conversations.viewer import Viewer
from shirube.conversations.watching import Watch, watching
from shirube.history import mark
from shirube.store import feed, process
from shirube.store.feed import Head, Status

MAX_FOLLOWERS = 32

_followers: Counter[Hashable] = Counter()


class Follower:
    """One reader's place in one conversation.

    Args:
        staff: Who is reading, if it is not the user. They follow only while it is escalated.
        until_idle: End on catching up with a conversation that has nothing left to answer.
        on_head: Told the conversation's state each time that the follower has caught up.
    """

    def __init__(
        self,
        stored: Stored,
        cursor: Cursor,
        *,
        tool_details: bool,
        staff: str | None,
        until_idle: bool = False,
        on_head: Callable[[Head], None],
    ) -> None:
        self._stored, self._cursor, self._staff = stored, cursor, staff
        self._tool_details, self._on_head = tool_details, on_head
        self._until_idle, self._last_was_final = until_idle, False
        self._head = Head()
        self._ids: list[str] = []  # The messages given out, to take back after a deletion.
        self._live = self._over = False
        self._reader = (stored.db, "staff", staff) if staff else (stored.db, stored.owner)
        self._check_room()

    async def updates(self) -> AsyncGenerator[Update, None]:
        with self._counted(), watching(self._stored.db, self._stored.key) as watch:
            read_to = -1
            while not self._over:
                if 0 <= read_to != watch.revision and self._only_text_is_new(watch):
                    read_to = watch.revision
                    if update := await self._from_stored_draft():
                        yield update
                elif read_to != watch.revision:
                    read_to, updates = await self._read_page(watch)
                    while updates:
                        yield updates.pop()
                elif update := self._from_local_draft(watch):
                    yield update
                else:
                    await watch.woken()

    def _only_text_is_new(self, watch: Watch) -> bool:
        return watch.head._replace(version=self._head.version) == self._head

    async def _from_stored_draft(self) -> Update | None:
        stored, offset = self._stored, self._cursor.offset
        [rows] = await stored.db.read(read_more(stored, self._head, offset))
        text = await text_after(stored, rows, offset)
        return self._text(text) if text else None

    def _from_local_draft(self, watch: Watch) -> Update | None:
        draft = watch.draft
        if draft and draft.size > self._cursor.offset and draft.continues(self._head):
            return self._text(draft.since(self._cursor.offset))
        return None

    async def _read_page(self, watch: Watch) -> tuple[int, list[Update]]:
        """The revision that has now been read, or -1, and the updates, the last one first."""
        stored, revision = self._stored, watch.revision
        rows, draft, *page = await stored.db.read(
            stored.read_head(), read_draft(stored), *timeline.read_after(stored.key, self._cursor)
        )
        head = feed.head_from(rows)
        if head.overdue:
            await stored.end_overdue()
            return -1, []
        if not self._cursor.is_in(head):
            return -1, self._start_again(head)
        if self._staff and not head.escalated and not self._head.escalated:
            self._over = True
            return -1, []
        self._cursor = self._cursor._replace(epoch=head.epoch)

        viewer, updates = Viewer(stored, tool_details=self._tool_details), list[Update]()
        items, more = timeline.page_after(self._cursor, *page)
        await viewer.learn(
            transcript.content_of(it).text for it in items if transcript.is_shown(it)
        )
        for item in items:
            updates += self._pass(item, await changes_for(stored, viewer, item))
            if self._staff and not head.escalated and self._has_seen_hand_back():
                self._over = True
                return -1, updates[::-1]
        if more:
            return -1, updates[::-1]

        updates += self._status(head.status)
        if text := await text_after(stored, draft, self._cursor.offset):
            updates.append(self._text(text))
        self._head, self._live = head, True
        self._over = bool(self._staff) and not head.escalated
        # A run that has given its answer still holds the session during `after_run`.
        has_more_to_say = head.owes_answer or (head.holder and not self._last_was_final)
        self._over |= self._until_idle and not has_more_to_say
        self._on_head(head)
        return watch.read_at(revision, head), updates[::-1]

    def _has_seen_hand_back(self) -> bool:
        """What the user and the agent say after that is not for staff to read."""
        cursor = self._cursor
        return cursor.number > self._head.updates and cursor.status not in feed.ESCALATED

    def _start_again(self, head: Head) -> list[Update]:
        """The conversation has been deleted. A follower that saw it go has no more to do."""
        self._over = self._head.exists and not head.exists
        self._cursor = Cursor(status=self._cursor.status)
        removed = self._update("messages.removed", {"ids": self._ids, "all": True})
        self._ids = []
        return [*self._status("idle"), removed]

    def _pass(self, item: Item, changes: list[Change]) -> Iterator[Update]:
        added = changes[0][1]["message"] if changes and changes[0][0] == "message.added" else None
        if added:
            self._ids.append(added["id"])
        if isinstance(item, Logged):
            yield from self._pass_message(item, changes, added)
            return
        if item.kind == "text.reset" or item.status in feed.ESCALATED:
            yield from self._end_draft(None)
        self._cursor = self._cursor._replace(number=item.number)
        yield from (self._update(*change) for change in changes)
        if item.kind == "status":
            yield from self._status(item.status)

    def _pass_message(
        self, item: Logged, changes: list[Change], added: dict[str, Any] | None
    ) -> Iterator[Update]:
        told, self._last_was_final = self._cursor.part, bool(mark(item.message, "final"))
        if item.message.role == "assistant" and not told:
            is_reply = added and added["role"] == "assistant"
            yield from self._end_draft(added["text"] if added and is_reply else None)
        for part, change in enumerate(changes[told:-1], told + 1):
            self._cursor = self._cursor._replace(part=part)
            yield self._update(*change)
        self._cursor = self._cursor._replace(seq=item.seq + 1, part=0)
        if changes:
            yield self._update(*changes[-1])

    def _end_draft(self, whole: str | None) -> Iterator[Update]:
        """Give the rest of a reply that is now `whole`, or take back one that came to nothing."""
        had = self._cursor.offset
        if whole and (had or self._live) and len(whole) > had:
            yield self._text(whole[had:])
        self._cursor = self._cursor._replace(offset=0)
        if had and whole is None:
            yield self._update("text.reset", {})

    def _text(self, delta: str) -> Update:
        self._cursor = self._cursor._replace(offset=self._cursor.offset + len(delta))
        return self._update("text.streamed", {"delta": delta})

    def _status(self, status: Status) -> list[Update]:
        if status == self._cursor.status:
            return []
        self._cursor = self._cursor._replace(status=status)
        return [self._update("status.changed", {"status": status})]

    def _update(self, type: str, data: dict[str, Any]) -> Update:
        return Update(str(self._cursor), type, data)

    def _check_room(self) -> None:
        if _followers[self._reader] >= MAX_FOLLOWERS:
            raise ConversationLimitError(
                f"One reader can have {MAX_FOLLOWERS} followers in a process. Close one first."
            )

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        with process.guard:
            self._check_room()
            _followers[self._reader] += 1
        try:
            yield
        finally:
            with process.guard:
                _followers[self._reader] -= 1
                if not _followers[self._reader]:
                    del _followers[self._reader]
