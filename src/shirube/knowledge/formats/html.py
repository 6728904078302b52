"""HTML, less its menus, its scripts and whatever else a visitor would not read as the article."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser

from shirube.knowledge.formats.blocks import (
    Block,
    Content,
    Unreadable,
    heading,
    normalised,
    one_line,
    tidy_lines,
)

MAX_DEPTH = 150
MAX_COLUMNS = 100


def _tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


_VOID = _tags("area base br col embed hr img input link meta param source track wbr")
_UNREAD = _tags("script style template noscript svg nav iframe select title del s strike")
_HEADINGS = _tags("h1 h2 h3 h4 h5 h6")
_BLOCKS = _HEADINGS | _tags(
    "address article aside blockquote body caption dd details div dl dt fieldset figcaption figure"
    " footer form header hr html li main ol p pre section summary table td th tr ul"
)
# End tags that may be left out: what each start tag closes, and what shields an element from it.
_CLOSES = {
    "li": (_tags("li"), _tags("ul ol table")),
    "dt": (_tags("dt dd"), _tags("dl table")),
    "dd": (_tags("dt dd"), _tags("dl table")),
    "tr": (_tags("tr"), _tags("table")),
    "td": (_tags("td th"), _tags("tr table")),
    "th": (_tags("td th"), _tags("tr table")),
    "option": (_tags("option"), _tags("select")),
}
_INVISIBLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)


@dataclass(slots=True)
class _Element:
    tag: str
    attributes: dict[str, str | None] = field(default_factory=dict)
    children: "list[_Element | str]" = field(default_factory=list)
    holds_blocks: bool = False

    def find(self, *tags: str) -> "Iterator[_Element]":
        """The outermost elements within this one that have any of these tags."""
        for child in self.children:
            if isinstance(child, _Element):
                yield from [child] if child.tag in tags else child.find(*tags)

    def number(self, attribute: str, default: int) -> int:
        value = (self.attributes.get(attribute) or "").strip()
        return int(value) if re.fullmatch("[0-9]{1,9}", value) else default


class _TreeBuilder(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.root = _Element("html")
        self.title: _Element | None = None
        self._open = [self.root]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _CLOSES:
            self._close(*_CLOSES[tag])
        if tag in _BLOCKS:
            self._close(_tags("p"), _BLOCKS)
            for element in self._open:
                element.holds_blocks = True
        element = _Element(tag, dict(attrs))
        if tag == "title" and all(each.tag != "svg" for each in self._open):
            self.title = self.title or element
        if self._is_read(element):
            self._open[-1].children.append(element)
        elif tag == "svg":
            self._open[-1].children.append(_Element("img", element.attributes))
        if tag not in _VOID:
            self._open.append(element)
        if len(self._open) > MAX_DEPTH:
            raise Unreadable(f"Its tags are nested more than {MAX_DEPTH} deep. Close them.")

    def handle_endtag(self, tag: str) -> None:
        self._close(frozenset([tag]), frozenset())

    def handle_data(self, data: str) -> None:
        self._open[-1].children.append(normalised(data))

    def _close(self, tags: frozenset[str], shields: frozenset[str]) -> None:
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth].tag in tags:
                del self._open[depth:]
                return
            if self._open[depth].tag in shields:
                return

    def _is_read(self, element: _Element) -> bool:
        attributes = element.attributes
        if element.tag == "footer":  # An article's own footer may hold its small print.
            return any(each.tag in ("article", "main", "section") for each in self._open)
        return not (
            element.tag in _UNREAD
            or attributes.get("role") in ("navigation", "banner", "contentinfo")
            or attributes.get("hidden", "until-found") != "until-found"
            or _INVISIBLE.search(attributes.get("style") or "")
        )


def read_html(text: str) -> Content:
    """The blocks of the page's `<main>`, or of all of it if it has none."""
    builder = _TreeBuilder()
    # The last tag flushes any text. `close` would take quadratic time over unclosed comments.
    builder.feed(f"{text}<br>")
    blocks = [*_blocks(next(builder.root.find("main"), builder.root))]
    # A page's <title> mostly adds the site's name to its first heading.
    has_heading = any(block.level == 1 for block in blocks)
    title = one_line(_inline(builder.title)) if builder.title and not has_heading else None
    return Content(blocks, title or None)


def _blocks(element: _Element) -> Iterator[Block]:
    if element.tag in _HEADINGS:
        yield heading(_inline(element, links=False).rstrip(" ¶"), int(element.tag[1]))
    elif element.tag == "pre":
        yield Block("paragraph", f"```\n{_verbatim(element).strip(chr(10))}\n```")
    elif element.tag in ("ol", "ul"):
        yield Block("list", rows=tuple(_items(element)))
    # A table that holds headings or tables lays the page out, and is no table of data.
    elif element.tag == "table" and not any(element.find("table", "h1", "h2")):
        yield from _table(element)
    else:
        yield from _inner_blocks(element)


def _inner_blocks(element: _Element) -> Iterator[Block]:
    inline: list[str] = []
    for child in [*element.children, _Element("hr")]:
        if isinstance(child, _Element) and (child.tag in _BLOCKS or child.holds_blocks):
            if text := tidy_lines("".join(inline)):
                yield Block("paragraph", text)
            inline = []
            if child.children:
                yield from _blocks(child)
        else:
            inline.append(_inline(child))


def _inline(node: _Element | str, *, links: bool = True) -> str:
    if isinstance(node, str):
        return node.replace("\n", " ")
    if node.tag == "br":
        return "\n"
    text = "".join([_inline(child, links=links) for child in node.children])
    address = (node.attributes.get("href") or "").strip()
    if links and text.strip() and re.match("https?:|mailto:|tel:|/", address):
        return text if text.strip() == address else f"[{text}]({address})"
    if node.tag == "sup" and text.strip().isdigit():  # Else "30²" would read as "302".
        return f"^{text}"
    return f" {text} " if node.tag in _BLOCKS else text


def _verbatim(node: _Element | str) -> str:
    if isinstance(node, str):
        return node
    return "\n" if node.tag == "br" else "".join([_verbatim(child) for child in node.children])


def _items(element: _Element) -> Iterator[str]:
    number = element.number("start", 1) - 1
    for child in element.children:
        item = child if isinstance(child, _Element) else _Element("p", children=[child])
        marker = "  "  # Editors put a nested list beside its item, rather than within it.
        if item.tag == "li":
            number = item.number("value", number + 1)
            marker = f"{number}. " if element.tag == "ol" else "- "
        parts = [part for block in _blocks(item) for part in (block.text, *block.rows) if part]
        if parts:
            yield marker + "\n".join(parts).replace("\n", "\n" + " " * len(marker))


def _table(element: _Element) -> Iterator[Block]:
    for caption in element.find("caption"):
        yield from _inner_blocks(caption)
    rows = [f"| {' | '.join(cells)} |" for cells in _grid(element) if any(cells)]
    if rows:
        rule = "|" + " --- |" * (rows[0].count(" | ") + 1)
        yield Block("table", f"{rows[0]}\n{rule}", tuple(rows[1:]))


def _labels(element: _Element) -> Iterator[str]:
    """What the pictures in an element stand for, such as a tick in a table of plans."""
    for child in element.children:
        if isinstance(child, _Element):
            label = child.attributes.get("alt") or child.attributes.get("aria-label")
            yield from [normalised(label)] if label else _labels(child)


def _grid(table: _Element) -> Iterator[list[str]]:
    """Each row's cells. A merged cell is repeated, so that every row can be read alone."""
    from_above: dict[int, tuple[str, int]] = {}
    for row in table.find("tr"):
        cells = from_above
        column = 0
        for cell in row.find("td", "th"):
            text = one_line(_inline(cell)) or one_line(" ".join(_labels(cell)))
            text = text.replace("|", r"\|")
            for _ in range(min(cell.number("colspan", 1), MAX_COLUMNS) or 1):
                while column in cells:
                    column += 1
                if column >= MAX_COLUMNS:
                    raise Unreadable(f"A table has more than {MAX_COLUMNS} columns. Split it.")
                cells[column] = text, cell.number("rowspan", 1)
        yield [cells.get(at, ("", 0))[0] for at in range(max(cells, default=-1) + 1)]
        # Only so much of a merged cell is repeated, or a small file could make a huge table.
        from_above = {at: (text[:200], rows - 1) for at, (text, rows) in cells.items() if rows > 1}
