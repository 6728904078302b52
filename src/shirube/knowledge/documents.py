"""A document's content, to the version that is stored."""

import re
from collections import Counter
from pathlib import PurePosixPath

from shirube.guardrails.injection import find_attempt
from shirube.knowledge.chunking import Chunk, chunks, first_heading
from shirube.knowledge.formats import MAX_TEXT_CHARS, TOO_MUCH_TEXT
from shirube.knowledge.formats.blocks import MAX_HEADING_CHARS, Content, Unreadable, one_line
from shirube.knowledge.ranking import impact
from shirube.search import terms
from shirube.store.knowledge import Entry, NewDocument, NewPassage

MAX_PASSAGES = 20_000
MAX_AUDIENCES = 20


def new_document(entry: Entry, content: Content, *, untrusted: bool) -> NewDocument:
    """`entry`, filled in, and its passages. Its `problem` says if any were left out.

    Raises:
        Unreadable: It is past a limit.
    """
    if sum(len(b.text) + sum(map(len, b.rows)) for b in content.blocks) > MAX_TEXT_CHARS:
        raise Unreadable(TOO_MUCH_TEXT)
    if len(content.audience) > MAX_AUDIENCES:
        raise Unreadable(f"It has more than {MAX_AUDIENCES} audiences. Give them one name.")
    title = content.title or first_heading(content.blocks) or _title_from(entry.source)
    title = title[:MAX_HEADING_CHARS]
    found = [*chunks(content.blocks, title)]
    if len(found) > MAX_PASSAGES:
        raise Unreadable(f"It is too large: over {MAX_PASSAGES:,} passages. Split it.")
    kept, problem = _without_injections(title, found, untrusted=untrusted)
    passages = [_indexed(title, chunk) for chunk in kept]
    entry = entry._replace(
        problem=problem if found else "It has no text.",
        title=title,
        url=next(filter(is_address, (entry.url, None if untrusted else content.url)), None),
        restricted=int(bool(content.audience)),
        passages=len(passages),
        length=sum(len(passage.terms) for passage in passages),
    )
    return NewDocument(entry, content.audience, passages)


def is_address(url: object) -> bool:
    """Whether a page can safely link to it. A `javascript:` address would run there."""
    return isinstance(url, str) and bool(re.match(r"(?i)https?://[^\s/]|/(?![/\\\s])", url))


def searchable(title: str, heading: str | None, text: str) -> str:
    """What a passage is found by."""
    return "\n".join(dict.fromkeys(filter(None, (title, heading, text))))


def _title_from(source: str) -> str:
    return one_line(re.sub("[-_]", " ", PurePosixPath(source).stem)) or source


def _without_injections(
    title: str, found: list[Chunk], *, untrusted: bool
) -> tuple[list[Chunk], str | None]:
    """The passages that do not look like an injection. A stranger's document goes whole."""
    attempts = [
        find_attempt(searchable(title, chunk.heading, chunk.text), in_tool_result=True)
        for chunk in found
    ]
    kept = [chunk for chunk, attempt in zip(found, attempts, strict=True) if not attempt]
    for chunk, attempt in zip(found, attempts, strict=True):
        if attempt:
            kept = [] if untrusted else kept
            where = f" on page {chunk.page}" if chunk.page else ""
            where += f" under {chunk.heading!r}" if chunk.heading not in (None, title) else ""
            what = f"{len(found) - len(kept)} of its {len(found)} passages" if kept else "all of it"
            return kept, (
                f"It looks like a prompt injection{where} ({attempt.reason}), so the index leaves "
                f"out {what}. Reword that text."
            )
    return kept, None


def _indexed(title: str, chunk: Chunk) -> NewPassage:
    found = terms(searchable(title, chunk.heading, chunk.text))
    counts = Counter(found)
    worth = {times: (impact(times, len(found)), times) for times in set(counts.values())}
    postings = {term: worth[times] for term, times in counts.items()}
    return NewPassage(chunk.text, chunk.heading, chunk.page, found, postings)
