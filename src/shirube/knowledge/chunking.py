"""Blocks to passages. A passage never spans two headings or two pages.

A list or a table stays whole, with the sentence that introduces it. One that is too long for that
is cut between its rows, and each part repeats the introduction and the table's header.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from shirube.knowledge.formats.blocks import Block

PASSAGE_CHARS = 700
MAX_WHOLE_CHARS = 2_000
HEADING_SEPARATOR = " > "

_MAX_LEAD_CHARS = 300
# Where to cut a long text, best first. A full stop after a lone number is a list's, and stays.
_SENTENCE_END = r"(?<=[.!?])(?<!\s\d\.)(?<!\s\d\d\.)\s+|(?<=[.!?][\"”’)])\s+|(?<=[。！？])"
_BREAKS = (_SENTENCE_END, r"\n", r"\s+")


class Chunk(NamedTuple):
    """A passage's text, the path of headings above it, and its page."""

    text: str
    heading: str | None
    page: int | None


def first_heading(blocks: Sequence[Block]) -> str | None:
    """The heading that names the whole document: one that opens it, or the first of level 1."""
    named = (b.text for at, b in enumerate(blocks) if b.level == 1 or (b.level and not at))
    return next(named, None)


def chunks(blocks: Sequence[Block], title: str) -> Iterator[Chunk]:
    """The passages of a document, in order. `title` is left out of longer heading paths."""
    for path, body in _sections(blocks):
        names = path[1:] if len(path) > 1 and path[0] == title else path
        for page, on_page in groupby(body, lambda block: block.page):
            for text in _packed(_pieces([*on_page]), "\n\n", PASSAGE_CHARS):
                yield Chunk(text, HEADING_SEPARATOR.join(names) or None, page)


def _sections(blocks: Sequence[Block]) -> Iterator[tuple[list[str], list[Block]]]:
    path: list[Block] = []
    body: list[Block] = []
    for block in [*(b for b in blocks if b.text or b.rows), Block("heading")]:
        if block.kind != "heading":
            body.append(block)
            continue
        if path and not body and block.level <= path[-1].level:
            # The last heading has no text under it, so index the heading itself.
            body = [Block("paragraph", path[-1].text, page=path[-1].page)]
        yield [above.text for above in path], body
        path, body = [*(above for above in path if above.level < block.level), block], []


def _pieces(blocks: list[Block]) -> Iterator[str]:
    """The texts that are not to be cut any further."""
    lead = ""
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        if block.kind != "paragraph":
            yield from _rows(block, lead)
            lead = ""
            continue
        text = block.text
        if following and following.kind != "paragraph":
            text, lead = _without_lead(text)
        yield from _cut(text, PASSAGE_CHARS)


def _without_lead(text: str) -> tuple[str, str]:
    """A paragraph before a list or table, and the end of it that introduces that."""
    if len(text) <= _MAX_LEAD_CHARS:
        return "", text
    found = re.compile(_SENTENCE_END).search(text, len(text) - _MAX_LEAD_CHARS)
    return (text[: found.start()], text[found.end() :]) if found else (text, "")


def _rows(block: Block, lead: str) -> Iterator[str]:
    top = (f"{lead}\n\n" if lead else "") + (f"{block.text}\n" if block.text else "")
    whole = (top + "\n".join(block.rows)).rstrip()
    if len(whole) <= MAX_WHOLE_CHARS:
        yield whole
    elif len(top) > MAX_WHOLE_CHARS:
        yield from _cut(whole, PASSAGE_CHARS)
    else:
        rows = (part for row in block.rows for part in _parts_of_row(row))
        yield from (top + text for text in _packed(rows, "\n", max(PASSAGE_CHARS, len(top))))


def _parts_of_row(row: str) -> list[str]:
    """A row or an item. Each part of a very long one begins with its number or its first cell."""
    if len(row) <= MAX_WHOLE_CHARS:
        return [row]
    label = re.match(r" *(\d+[.)]|\|[^|]{1,100}\|)?", row)
    first, *rest = _cut(row, PASSAGE_CHARS)
    return [first, *(f"{label[1]} … {part}" if label and label[1] else part for part in rest)]


def _cut(text: str, size: int) -> Iterator[str]:
    """Parts of at most `size` characters, each ending at the best break in its second half."""
    start = 0
    while len(text) - start > size:
        # Split the end of the text between two parts, or the last might be only a few words.
        end = start + min(size, (len(text) - start) * 2 // 3)
        cut = resume = end
        for pattern in _BREAKS:
            if found := [*re.compile(pattern).finditer(text, (start + end) // 2, end)]:
                cut, resume = found[-1].span()
                break
        else:  # An address must stay whole, so a long word may run on.
            if space := re.compile(r"\s").search(text, end, start + MAX_WHOLE_CHARS):
                cut, resume = space.span()
        if part := text[start:cut].strip():
            yield part
        start = resume
    if part := text[start:].strip():
        yield part


def _packed(pieces: Iterable[str], separator: str, size: int) -> Iterator[str]:
    text = ""
    for piece in pieces:
        if text and len(text) + len(separator) + len(piece) > size:
            yield text
            text = ""
        text += separator + piece if text else piece
    if text:
        yield text
