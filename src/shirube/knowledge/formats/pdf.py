"""PDF. It has no structure to read, so headings are told by their size, and lists by numbers."""

import re
import threading
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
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
_ITEM = re.compile(r"(?:\d{1,3}[.)]|[-•▪◦–]) ")
_pdfium_lock = threading.Lock()  # PDFium is not thread-safe.


class _Line(NamedTuple):
    text: str
    page: int
    size: float
    bottom: float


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
    return Content([*_blocks(lines)])


def _lines(pdfium: Any, document: Any, index: int) -> Iterator[_Line]:
    page = document[index]
    characters, matrix = page.get_textpage(), pdfium.raw.FS_MATRIX()
    for found in re.finditer(r"\S[^\r\n]*", characters.get_text_range()):
        first = pdfium.raw.FPDFText_GetCharIndexFromTextIndex(characters, found.start())
        pdfium.raw.FPDFText_GetMatrix(characters, first, matrix)
        size = pdfium.raw.FPDFText_GetFontSize(characters, first) * abs(matrix.d)
        # PDFium joins a word that was hyphenated across lines, and marks the place with U+FFFE.
        if text := one_line(normalised(found[0].replace("\ufffe", "-"))):
            yield _Line(text, index + 1, round(size, 1), matrix.f)
    page.close()


def _blocks(lines: list[_Line]) -> Iterator[Block]:
    characters: Counter[float] = Counter()
    for line in lines:
        characters[line.size] += len(line.text)
    [(body, _)] = characters.most_common(1)
    larger = sorted((size for size in characters if size > body * _HEADING_SIZE), reverse=True)
    for (page, size), alike in groupby(lines, lambda line: (line.page, line.size)):
        paragraphs = _paragraphs([*alike])
        if size in larger:
            yield from (heading(text, larger.index(size) + 1, page) for text in paragraphs)
            continue
        for is_list, texts in groupby(paragraphs, lambda text: bool(_ITEM.match(text))):
            if is_list:
                yield Block("list", rows=tuple(texts), page=page)
            else:
                yield from (Block("paragraph", text, page=page) for text in texts)


def _paragraphs(lines: list[_Line]) -> list[str]:
    """Lines stay lines within a paragraph, since they may be a table's rows."""
    paragraphs: list[list[str]] = []
    for above, line in zip([None, *lines], lines, strict=False):
        apart = not above or above.bottom - line.bottom > _PARAGRAPH_GAP * line.size
        if apart or _ITEM.match(line.text):
            paragraphs.append([])
        paragraphs[-1].append(line.text)
    return ["\n".join(paragraph) for paragraph in paragraphs]
