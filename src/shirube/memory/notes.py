"""Messages to notes, and notes to hits."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from shirube.memory.protocol import MemoryHit, Scrub
from shirube.memory.sentences import states_preference
from shirube.messages import Message, timestamp
from shirube.search import terms
from shirube.search.dates import day_tags
from shirube.store.notes import CONVERSATION_BITS, NewNote, Note

MAX_NOTE_CHARS = 8_000
MAX_MESSAGE_CHARS = 200_000


def new_notes(messages: Sequence[Message], scrub: Scrub) -> list[NewNote]:
    """A note for each message, or several for a long one."""
    now = time.time()
    notes = []
    for message in messages:
        said_at = timestamp(message.created_at) if message.created_at else now
        name = _encodable(scrub(message.name)) if message.name else None
        for text in _pieces(_encodable(scrub(message.text))[:MAX_MESSAGE_CHARS]):
            notes.append(_note(message.role, name, text, said_at))
    return notes


def conversation_number(key: str) -> int:
    """Two conversations that share a number merely run on from one another."""
    digest = hashlib.blake2b(_encodable(key).encode(), digest_size=CONVERSATION_BITS // 8)
    return int.from_bytes(digest.digest())


def speaker_tags(name: str | None) -> list[str]:
    """The index tags of a speaker: each term of the name, after an `@`."""
    return [f"@{term}" for term in terms(name or "")]


def speaker(note: Note) -> str:
    """Who said it. An assistant is always called one, so its words never pass for the user's."""
    if note.role == "assistant":
        return f"{note.name} (assistant)" if note.name else "Assistant"
    return note.name or "User"


def as_hit(note: Note, score: float = 0.0) -> MemoryHit:
    """The note as `search` returns it."""
    said_at = datetime.fromtimestamp(note.said_at, UTC)
    return MemoryHit(f"{speaker(note)}: {note.text}", score, said_at, note.digest)


def as_note(message: Message) -> Note:
    """A message that is not stored yet, for comparing with those that are."""
    return Note(0, message.role, message.name, message.text[:MAX_NOTE_CHARS], 0, time.time(), 0)


def wording(text: str) -> str:
    """What a repeat has in common with the original: all but case, spacing and a final stop."""
    return " ".join(text.casefold().split()).rstrip(".!。！ ")


def _note(role: str, name: str | None, text: str, said_at: float) -> NewNote:
    found = terms(text)
    tags = [*speaker_tags(name), *day_tags(datetime.fromtimestamp(said_at, UTC).date())]
    identity = f"{role}\0{name or ''}\0{wording(text)}"
    return NewNote(
        digest=hashlib.blake2b(identity.encode(), digest_size=16).hexdigest(),
        role=role,
        name=name,
        text=text,
        length=len(found),
        preference=role == "user" and states_preference(text),
        said_at=said_at,
        terms=Counter(found + tags),
    )


def _encodable(text: str) -> str:
    """Half of a surrogate pair can be neither hashed nor embedded."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > MAX_NOTE_CHARS:
        limit = start + MAX_NOTE_CHARS
        end = text.rfind(" ", limit - 200, limit) + 1 or limit
        yield text[start:end]
        start = end
    yield text[start:]
