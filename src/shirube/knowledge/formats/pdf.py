"""PDF, which has no structure: headings are told by size, lists by numbers and tables by gaps."""

import math
import re
import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from shirube._options import import_extra
from shirube.knowledge.formats.blocks import (
    Block,
    Content,
    Unreadable,
    heading,
    normalised,
    one_line,
)

MAX_PAGES = 5_000

_HEADING_SIZE = 1.15  # Times that of the body.
_PARAGRAPH_GAP = 1.7  # From one line down to the next, in lines.
_LEAST_ROWS = 4
_MARGIN_LINES = 3  # A page's footer and the next one's running head.
# PDFium makes one line of two that share a hyphenated word, and puts this for the hyphen.
_HYPHEN = "\ufffe"
# Not within an address, whose hyphens are its own.
_BROKEN_WORD = re.compile(rf"(?<![\w/.@-])([^\W\d_]+){_HYPHEN}(?=([^\W\d_]+)(?![\w@]|\.\w))")
_LEADER = re.compile(r"(?:\. ?){6,}")  # The dots that lead to a price or a page number.
_ITEM = re.compile(r"(?:\d{1,3}[.)]|[-•▪◦–]) ")
_pdfium_lock = threading.Lock()  # PDFium is not thread-safe.


class _Line(NamedTuple):
    text: str
    page: int
    size: float
    top: float
    bottom: float
    cells: int
    header: str = ""


def read_pdf(data: bytes) -> Content:
    """The text of each page."""
    pdfium = import_extra("pypdfium2", "documents")
    with _pdfium_lock:
        try:
            document = pdfium.PdfDocument(data)
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise Unreadable("It is encrypted. Save a copy with no password.") from None
            raise
        with document:
            if len(document) > MAX_PAGES:
                raise Unreadable(f"It is too large: over {MAX_PAGES:,} pages. Split it.")
            lines = [line for at in range(len(document)) for line in _lines(pdfium, document, at)]
    if not lines:
        raise Unreadable("It has no text, so it is probably scanned. Run it through OCR.")
    return Content([*_blocks(_with_words_joined(lines))])


def _lines(pdfium: Any, document: Any, index: int) -> Iterator[_Line]:
    page = document[index]
    characters, raw, matrix = page.get_textpage(), pdfium.raw, pdfium.raw.FS_MATRIX()
    whole = characters.get_text_range()
    wide = [found.start() for found in re.finditer("[^\0-\uffff]", whole)]

    def character(at: int) -> int:
        """PDFium counts in UTF-16, where an emoji is two."""
        return int(raw.FPDFText_GetCharIndexFromTextIndex(characters, at + bisect_left(wide, at)))

    def size_and_baseline(at: int) -> tuple[float, float]:
        """Both along the text's own upward direction, since it may be set sideways."""
        raw.FPDFText_GetMatrix(characters, at, matrix)
        scale = math.hypot(matrix.c, matrix.d) or 1
        baseline = (matrix.e * matrix.c + matrix.f * matrix.d) / scale
        return raw.FPDFText_GetFontSize(characters, at) * scale, baseline

    for found in re.finditer(r"\S(?:[^\r\n]*\S)?", whole):
        if text := one_line(normalised(_LEADER.sub(" … ", found[0]))):
            first, last = character(found.start()), character(found.end() - 1)
            (size, top), (_, bottom) = size_and_baseline(first), size_and_baseline(last)
            count = raw.FPDFText_CountRects(characters, first, max(last - first + 1, 0))
            boxes = (characters.get_rect(at) for at in range(count))
            gaps = sum(left - right > size for (_, _, right, _), (left, *_) in pairwise(boxes))
            cells = 1 if _ITEM.match(text) or _HYPHEN in text else gaps + 1
            bottom = bottom if _HYPHEN in text else top
            yield _Line(text, index + 1, round(size, 1), top, bottom, cells)
    page.close()


def _with_words_joined(lines: list[_Line]) -> list[_Line]:
    """A hyphen at a line's end may be the typesetter's or, as in "non-refundable", the word's.

    The word's spelling elsewhere in the document decides, or else that of most broken words.
    """
    whole = "\n".join(line.text for line in lines).lower()
    words = set(re.findall(r"\w+", whole))
    compounds = set(re.findall(r"\b(\w+)-(?=(\w+))", whole))
    broken = set(_BROKEN_WORD.findall(whole))
    hyphenates = sum(head + tail in words for head, tail in broken) > len(broken & compounds)

    def mended(found: re.Match[str]) -> str:
        head, tail = found[1].lower(), found[2].lower()
        joins = head + tail in words or (hyphenates and found[2].islower())
        return found[1] if joins and (head, tail) not in compounds else f"{found[1]}-"

    return [
        line._replace(text=_BROKEN_WORD.sub(mended, line.text).replace(_HYPHEN, "-"))
        for line in lines
    ]


def _blocks(lines: list[_Line]) -> Iterator[Block]:
    characters: Counter[float] = Counter()
    for line in lines:
        characters[line.size] += len(line.text)
    [(body, _)] = characters.most_common(1)
    larger = sorted((size for size in characters if size > body * _HEADING_SIZE), reverse=True)
    for (page, size, header), alike in groupby(
        _with_headers(lines, larger), lambda line: (line.page, line.size, line.header)
    ):
        if header:
            rows = tuple(line.text for line in alike if line.text != header)
            yield Block("table", header, rows, page=page)
            continue
        paragraphs = _paragraphs([*alike])
        if size in larger:
            yield from (heading(text, larger.index(size) + 1, page) for text in paragraphs)
            continue
        for is_list, texts in groupby(paragraphs, lambda text: bool(_ITEM.match(text))):
            if is_list:
                yield Block("list", rows=tuple(texts), page=page)
            else:
                yield from (Block("paragraph", text, page=page) for text in texts)


def _with_headers(lines: list[_Line], heading_sizes: list[float]) -> Iterator[_Line]:
    """The lines, with each row of a table given its header: a first row that has no digit.

    A wrong header would be worse than none, so only a table that runs on from the page before,
    with as many cells, takes that one's.
    """
    last_row, lines_since = None, 0
    for (page, is_row), alike in groupby(
        lines, lambda line: (line.page, line.cells > 1 and line.size not in heading_sizes)
    ):
        first, *_ = run = [*alike]
        header = ""
        if is_row and not re.search(r"\d", first.text):
            header = first.text if len(run) >= _LEAST_ROWS else ""
        elif is_row and last_row and lines_since <= _MARGIN_LINES:
            runs_on = (page, first.cells) == (last_row.page + 1, last_row.cells)
            header = last_row.header if runs_on else ""
        if header:
            run = [line._replace(header=header) for line in run]
            last_row, lines_since = run[-1], 0
        elif any(line.size in heading_sizes for line in run):
            last_row = None
        else:
            lines_since += len(run)
        yield from run


def _paragraphs(lines: list[_Line]) -> list[str]:
    """Lines stay lines within a paragraph, since they may be a table's rows."""
    paragraphs: list[list[str]] = []
    for above, line in zip([None, *lines], lines, strict=False):
        apart = not above or above.bottom - line.top > _PARAGRAPH_GAP * line.size
        if apart or _ITEM.match(line.text):
            paragraphs.append([])
        paragraphs[-1].append(line.text)
    return ["\n".join(paragraph) for paragraph in paragraphs]
