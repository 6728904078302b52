"""The reply that is being written. It is stored in batches, until its message takes its place.

A delta is already as the user sees it, with real values. So it is stored encrypted, not masked.
"""

import asyncio
import contextlib

from shirube.conversations.stored import Stored
from shirube.conversations.watching import Draft, Watch
from shirube.errors import StoreError
from shirube.store import drafts, feed
from shirube.store.database import Rows, Statement
from shirube.store.feed import Entry
from shirube.store.leases import SessionLease
from shirube.store.records import Changes

BATCH_SECONDS = 0.15


class DraftWriter:
    """Passes one run's text to the followers on this loop at once, and to the store in batches."""

    def __init__(self, stored: Stored, watch: Watch, lease: SessionLease) -> None:
        self._stored, self._watch, self._lease = stored, watch, lease
        self._draft: Draft | None = None
        self._saved = 0
        self._next: asyncio.TimerHandle | None = None
        self._saving: asyncio.Task[None] | None = None

    def add(self, delta: str, head: feed.Head) -> None:
        """`head` is the session as the run last wrote it."""
        if self._draft is None or self._draft.after.length != head.length:
            self._draft = self._watch.draft = Draft(head)
            self._saved = 0
        self._draft.add(delta)
        if self._watch.waiters:
            self._watch.wake()
        if self._next is None:
            self._next = asyncio.get_running_loop().call_later(BATCH_SECONDS, self._start_saving)

    async def reset(self) -> None:
        """Take the text back."""
        self.close()
        if self._saving:  # Or its batch could be stored after the reset.
            await asyncio.wait([self._saving])
        drop = feed.drop_draft(self._stored.key)
        with contextlib.suppress(StoreError):  # The run's own next commit will fail, and end it.
            await self._lease.write(Changes(entries=[Entry("text.reset")], statements=[drop]))

    def stop_saving(self) -> None:
        """The reply is whole. No batch may begin after this, to race with its message's commit."""
        if self._next:
            self._next.cancel()
            self._next = None

    def close(self) -> None:
        self.stop_saving()
        if self._watch.draft is self._draft:
            self._watch.draft = None
        self._draft = None

    def _start_saving(self) -> None:
        if self._saving and not self._saving.done():  # The store is slow, so the batch grows.
            self._next = asyncio.get_running_loop().call_later(BATCH_SECONDS, self._start_saving)
        elif draft := self._draft:
            self._lease.has_draft = True
            self._next, self._saving = None, asyncio.create_task(self._save(draft))

    async def _save(self, draft: Draft) -> None:
        stored, watch, start = self._stored, self._watch, self._saved
        vault, text, version = stored.spec.store._vault, draft.since(start), watch.version
        holder, length = self._lease.token, draft.after.length
        # A batch that fails goes with the next one, or else with the message.
        with contextlib.suppress(StoreError):
            checks = await vault.key_checks()
            sealed = await vault.seal(text, _binding(stored))
            batch = drafts.add(stored.key, start, sealed, holder=holder, length=length)
            if (await stored.db.write(*batch, *checks))[0] and draft is self._draft:
                self._saved = start + len(text)
                if watch.version == version:  # Followers here have had this text already.
                    watch.version += feed.VERSION_STEP


def read_draft(stored: Stored) -> Statement:
    return drafts.read(stored.key)


def read_more(stored: Stored, head: feed.Head, offset: int) -> Statement:
    return drafts.read_more(stored.key, head, offset)


async def text_after(stored: Stored, rows: Rows, offset: int) -> str:
    """What the rows of `read_draft` hold beyond the first `offset` characters."""
    vault, text = stored.spec.store._vault, ""
    first = max((at for at, (start, _) in enumerate(rows) if start <= offset), default=len(rows))
    with contextlib.suppress(StoreError):  # The key has changed. The message will still come.
        for _, sealed in rows[first:]:
            text += await vault.unseal(sealed, _binding(stored))
    return text and text[offset - rows[first][0] :]


def _binding(stored: Stored) -> str:
    return "\n".join(("draft", *stored.key))
