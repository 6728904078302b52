"""What every format is read into."""

import re
from dataclasses import dataclass
from typing import Literal

MAX_HEADING_CHARS = 200


class Unreadable(Exception):
    """A document cannot be indexed. The message gives the cause and the remedy."""


@dataclass(frozen=True, slots=True)
class Block:
    """A heading, a paragraph, a list or a table, as Markdown.

    Attributes:
        kind: Which of those it is. Code counts as a paragraph.
        text: Of a table, its header. Of a list, nothing.
        rows: A table's rows, or a list's items, each with its number or bullet.
        level: Of a heading, 1 for the highest.
        page: Where it is in a PDF, counting from 1.
    """

    kind: Literal["heading", "paragraph", "list", "table"]
    text: str = ""
    rows: tuple[str, ...] = ()
    level: int = 0
    page: int | None = None


@dataclass(frozen=True, slots=True)
class Content:
    """A document's blocks, and what it says about itself."""

    blocks: list[Block]
    title: str | None = None
    url: str | None = None
    audience: tuple[str, ...] = ()


def heading(text: str, level: int, page: int | None = None) -> Block:
    """A heading, or a paragraph if it is too long to be one."""
    text = one_line(text)
    if len(text) > MAX_HEADING_CHARS:
        return Block("paragraph", text, page=page)
    return Block("heading", text, level=level, page=page)


def one_line(text: str) -> str:
    """The text with each run of white space as one space."""
    return " ".join(text.split())


def tidy_lines(text: str) -> str:
    """The text with its lines kept, less those that are blank and any spare white space."""
    return "\n".join(filter(None, map(one_line, text.split("\n"))))


def normalised(text: str) -> str:
    """The text with plain line ends and spaces, and none of an editor's invisible characters."""
    text = re.sub("\r\n?|[\v\f\x85\u2028\u2029]", "\n", text)
    text = re.sub("[\xa0\u2007\u202f]", " ", text)
    return re.sub("[\x00-\x08\x0e-\x1f\x7f\xad\u200b\u2060\ufeff\ud800-\udfff]", "", text)
