"""A conversation as its user sees it: which stored items are messages, and what they say."""

from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from shirube.conversations import notices, timeline
from shirube.conversations.stored import Stored
from shirube.conversations.timeline import Cursor, Item, Logged
from shirube.conversations.values import Transcript, TranscriptMessage, UnknownMessageError
from shirube.conversations.viewer import Viewer
from shirube.history import is_from_runtime, mark
from shirube.messages import Document, Image, Message, timestamp
from shirube.store import feed, listing, ratings, transcripts
from shirube.store.database import Rows, Statement
from shirube.store.encoding import from_json, message_from_json
from shirube.store.feed import Entry, Head
from shirube.store.listing import Opening

OWN_ID_PREFIX = "~"  # Of the ids that Shirube makes from an item's place.
MAX_TITLE = 200
_TITLE_FROM_MESSAGE = 80


def message_id(item: Item) -> str:
    if isinstance(item, Logged):
        return f"{OWN_ID_PREFIX}{item.seq}"
    return item.id or f"{OWN_ID_PREFIX}n{item.number}"


def is_shown(item: Item) -> bool:
    """Whether the item is a message of the transcript."""
    if isinstance(item, Entry):
        return item.kind in ("user", "staff", "notice")
    message = item.message
    if mark(message, "rewound"):
        return False
    if message.role == "user":  # A copy of an entry is shown as that entry.
        return not (is_from_runtime(message) or mark(message, "entry"))
    repaired = item.following and mark(item.following, "repair")
    return message.role == "assistant" and bool(message.text) and not repaired


def content_of(item: Item) -> Message:
    """What was said, masked."""
    if isinstance(item, Logged):
        return item.message
    content = notices.text_of(item.data) if item.kind == "notice" else item.data["content"]
    return Message.from_dict({"role": "user", "content": content})


def files_of(message: Message) -> list[Image | Document]:
    parts = () if isinstance(message.content, str) else message.content
    return [part for part in parts if not isinstance(part, str)]


async def shown(viewer: Viewer, item: Item) -> TranscriptMessage:
    """An item that `is_shown`, as the user may see it."""
    said = content_of(item)
    text = await viewer.text(said)
    files = [
        {"type": "image" if isinstance(file, Image) else "document", "media_type": file.media_type}
        for file in files_of(said)
    ]
    if isinstance(item, Entry):
        return TranscriptMessage(
            message_id(item),
            item.kind,  # type: ignore[arg-type]
            text,
            author=item.data.get("author"),
            run_id=item.data.get("run_id"),
            created_at=datetime.fromtimestamp(item.created_at, UTC),
            code=item.data.get("code"),
            attachments=files,
        )
    when = said.created_at and datetime.fromtimestamp(timestamp(said.created_at), UTC)
    seen = TranscriptMessage(
        message_id(item), "user", text, run_id=said.run_id, created_at=when, attachments=files
    )
    if said.role == "user":
        return seen
    if mark(said, "blocked"):
        return replace(seen, role="notice", code="blocked")
    cut_short = mark(said, "cut_short") or mark(said, "finish") == "length"
    return replace(
        seen,
        role="assistant",
        author=said.agent,
        citations=await viewer.citations(said),
        code="cut_short" if cut_short else None,
    )


def opening_prompt(opening: Opening) -> Message | None:
    """The user's first message, masked."""
    first, first_sent = opening
    items: list[Item] = [Logged(0, message_from_json(first))] if first else []
    items += [Entry("user", from_json(first_sent))] if first_sent else []
    said = (content_of(item) for item in items if is_shown(item))
    return next((message for message in said if message.role == "user"), None)


async def title_of(viewer: Viewer, head: Head, opening: Opening) -> str:
    if head.title is not None:
        return await viewer.text(Message("user", head.title))
    prompt = opening_prompt(opening)
    words = " ".join((await viewer.text(prompt)).split()) if prompt else ""
    return words if len(words) <= _TITLE_FROM_MESSAGE else f"{words[: _TITLE_FROM_MESSAGE - 1]}…"


async def read(stored: Stored, viewer: Viewer, *, before: Cursor | None, limit: int) -> Transcript:
    """The last `limit` messages before a cursor, or before the end."""
    rows, openings, requests, *first_page = await stored.db.read(
        stored.read_head(),
        listing.read_opening(stored.key),
        viewer.read_pending(),
        *timeline.read_before(stored.key, before),
    )
    head, items, earlier = feed.head_from(rows), list[Item](), None
    if head.overdue:
        await stored.end_overdue()
        return await read(stored, viewer, before=before, limit=limit)
    if not before or before.is_in(head):
        async for item, end in backwards(stored, before or Cursor.at(head), first_page):
            if is_shown(item):
                if len(items) == limit:
                    earlier = str(end)
                    break
                items.append(item)
    await viewer.learn(content_of(item).text for item in items)
    scores = await scores_of(stored, items)
    messages = [await shown(viewer, item) for item in reversed(items)]
    return Transcript(
        [replace(it, rating=scores[it.id]) if it.id in scores else it for it in messages],
        head.status,
        await title_of(viewer, head, Opening(*openings[0])) if openings else "",
        await viewer.requests(requests),
        str(Cursor.at(head)),
        earlier=earlier,
        staff=head.staff_name,
    )


async def backwards(
    stored: Stored, cursor: Cursor, first_page: Sequence[Rows] = ()
) -> AsyncIterator[tuple[Item, Cursor]]:
    """Every item before `cursor`, the latest first, each with the cursor that follows it."""
    rows, more = first_page, True
    while more:
        rows = rows or await stored.db.read(*timeline.read_before(stored.key, cursor))
        items, more = timeline.page_before(cursor, *rows)
        for item in items:
            yield item, cursor
            if isinstance(item, Logged):
                cursor = cursor._replace(seq=item.seq)
            else:
                cursor = cursor._replace(number=item.number - 1)
        rows = ()


async def scores_of(stored: Stored, items: Iterable[Item]) -> dict[str, int]:
    return await ratings.scores(stored.db, stored.key, [message_id(item) for item in items])


async def find(stored: Stored, id: str) -> Item:
    """The message of the transcript that has this id."""
    place = id.removeprefix(OWN_ID_PREFIX).removeprefix("n")
    found: Sequence[Item] = ()
    if not id.startswith(OWN_ID_PREFIX):
        found = await _entries(stored, transcripts.entry_with_id(stored.key, id))
    elif place.isascii() and place.isdecimal() and len(place) < 16:
        if id[1] == "n":
            found = await _entries(stored, transcripts.entry_numbered(stored.key, int(place)))
        else:
            seq = int(place)
            pair = await stored.spec.store.sessions.read(
                stored.user_id, stored.session_id, seq, seq + 2
            )
            found = [Logged(seq, pair[0], following=[*pair, None][1])] if pair else ()
    if not (found and is_shown(found[0]) and message_id(found[0]) == id):
        raise UnknownMessageError(
            f"Conversation {stored.session_id!r} has no message {id!r}. Take an id from read()."
        )
    return found[0]


async def _entries(stored: Stored, query: Statement) -> list[Entry]:
    [rows] = await stored.db.read(query)
    return feed.entries_from(rows)
