"""Reads a session's messages and entries as one sequence, a page at a time, in either direction."""

import heapq
import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias, get_args

from shirube.errors import ConfigError
from shirube.messages import Message
from shirube.store import feed, transcripts
from shirube.store.database import UNBOUNDED, Rows, Statement
from shirube.store.encoding import message_from_json
from shirube.store.feed import Entry, Head, Key, Status

PAGE = 100

_STATUSES: tuple[Status, ...] = get_args(Status)
_CURSOR = re.compile(r"[0-9a-f]{13,15}(-[0-9a-f]{1,15}){4}-[0-3]")


class Cursor(NamedTuple):
    """All that a follower has been told.

    Attributes:
        epoch: That of the session.
        seq: How many messages it has passed.
        number: The last entry that it has passed.
        part: How many of the next message's updates it has had.
        offset: How much it has of the reply that is being written.
        status: The last that it was told.
    """

    epoch: int = 0
    seq: int = 0
    number: int = 0
    part: int = 0
    offset: int = 0
    status: Status = "idle"

    def __str__(self) -> str:
        epoch, seq, number, part, offset, status = self
        return (
            f"{epoch:013x}-{seq:05x}-{number:05x}-{part:02x}-{offset:05x}-{_STATUSES.index(status)}"
        )

    @classmethod
    def parse(cls, text: object) -> "Cursor":
        if text is None or text in ("", "0", 0):
            return cls()
        if not isinstance(text, str) or not _CURSOR.fullmatch(text):
            raise ConfigError(
                f"{str(text)[:80]!r} is not a cursor. Pass one from a transcript or an update."
            )
        epoch, seq, number, part, offset, status = (int(each, 16) for each in text.split("-"))
        return cls(epoch, seq, number, part, offset, _STATUSES[status])

    @classmethod
    def at(cls, head: Head) -> "Cursor":
        return cls(head.epoch, head.length, head.updates, status=head.status)

    def is_in(self, head: Head) -> bool:
        """False if this cursor comes from a conversation that has since been deleted."""
        within = self.seq <= head.length and self.number <= head.updates
        return within and (self.epoch == head.epoch or not (self.seq or self.number))


class Logged(NamedTuple):
    """A stored message, with its neighbours."""

    seq: int
    message: Message
    previous: Message | None = None
    following: Message | None = None


Item: TypeAlias = Entry | Logged


class Page(NamedTuple):
    """Items in the order of reading. With `more`, others lie beyond them."""

    items: list[Item]
    more: bool


def read_after(key: Key, cursor: Cursor) -> list[Statement]:
    """The queries whose rows `page_after` takes."""
    return [
        transcripts.messages_from(key, cursor.seq - 1, PAGE + 2),
        transcripts.entries_from(key, cursor.number + 1, PAGE + 1),
    ]


def page_after(cursor: Cursor, messages: Rows, entries: Rows) -> Page:
    logged = [each for each in _with_neighbours(messages) if each.seq >= cursor.seq]
    return _page(heapq.merge(logged, feed.entries_from(entries), key=_place))


def read_before(key: Key, cursor: Cursor | None) -> list[Statement]:
    """The queries whose rows `page_before` takes. With no cursor, they read the end."""
    seq, number = (cursor.seq, cursor.number) if cursor else (UNBOUNDED, UNBOUNDED)
    return [
        transcripts.messages_back_from(key, seq, PAGE + 2),
        transcripts.entries_back_from(key, number, PAGE + 1),
    ]


def page_before(cursor: Cursor, messages: Rows, entries: Rows) -> Page:
    logged = [each for each in _with_neighbours(messages[::-1]) if each.seq < cursor.seq]
    return _page(heapq.merge(logged[::-1], feed.entries_from(entries), key=_place, reverse=True))


def _page(merged: Iterable[Item]) -> Page:
    # More than a page was read of each kind, so nothing can be missing from within the first page.
    items = list(merged)
    return Page(items[:PAGE], len(items) > PAGE)


def _place(item: Item) -> tuple[int, int]:
    return item.seq, item.number if isinstance(item, Entry) else UNBOUNDED


def _with_neighbours(rows: Rows) -> list[Logged]:
    messages = [message_from_json(body) for _, body in rows]
    neighbours = zip(rows, messages, [None, *messages], [*messages[1:], None], strict=False)
    return [Logged(seq, message, before, after) for (seq, _), message, before, after in neighbours]
