"""Markdown and plain text. Blocks keep their source text, so links and numbers stay as written."""

import re
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token

from shirube.knowledge.formats.blocks import Block, heading, one_line, tidy_lines
from shirube.knowledge.formats.html import read_html

_COMMENT_OR_CODE = re.compile(r"<!--.*?(?:-->|\Z)|(`[^`]*`)", re.DOTALL)


def markdown_blocks(text: str, *, html: bool) -> list[Block]:
    """The blocks of `text`. With `html`, its tags are read as such and its comments are dropped."""
    parser = MarkdownIt("commonmark", {"html": html}).enable("table")
    # Without `reference`, the definition of a link stays in the text as a paragraph.
    tokens = parser.disable(["inline", "text_join", "reference"]).parse(text)
    lines = text.split("\n")

    def source(token: Token) -> str:
        first, end = token.map or (0, 0)
        found = "\n".join(line.rstrip() for line in lines[first:end]).strip("\n")
        return without_comments(found) if token.type not in ("fence", "code_block") else found

    def without_comments(found: str) -> str:
        return _COMMENT_OR_CODE.sub(r"\1", found) if html and "<!--" in found else found

    blocks: list[Block] = []
    for token, *inner in _top_level(tokens):
        if token.type == "heading_open":
            blocks.append(heading(without_comments(inner[0].content), int(token.tag[1])))
        elif token.type == "table_open":
            top, rule, *rows = map(one_line, source(token).split("\n"))
            blocks.append(Block("table", f"{top}\n{re.sub('-{4,}', '---', rule)}", tuple(rows)))
        elif token.type in ("ordered_list_open", "bullet_list_open"):
            items = [source(t) for t in inner if t.type == "list_item_open" and t.level == 1]
            blocks.append(Block("list", rows=tuple(_numbered(items))))
        elif token.type == "html_block":
            blocks += read_html(token.content).blocks
        elif token.type == "fence":
            blocks.append(Block("paragraph", source(token)))
        elif token.type != "hr":
            blocks.append(Block("paragraph", tidy_lines(source(token))))
    return blocks


def _top_level(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    starts = [at for at, token in enumerate(tokens) if token.level == 0 and token.nesting >= 0]
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        yield tokens[start:end]


def _numbered(items: list[str]) -> list[str]:
    """Markdown lets every item be written "1.". Apart from the others, each needs its number."""
    numbers = [re.match(r" *(\d+)", item) for item in items]
    written = {int(number[1]) for number in numbers if number}
    if len(written) != 1:
        return items
    first = written.pop()
    return [re.sub(r"\d+", str(first + at), item, count=1) for at, item in enumerate(items)]
