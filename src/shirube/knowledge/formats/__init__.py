"""Files to blocks. A format's library is imported when the first such file is read."""

import json
import unicodedata
from collections.abc import Callable
from dataclasses import replace

from shirube.errors import ConfigError
from shirube.knowledge.formats.blocks import Content, Unreadable, normalised
from shirube.knowledge.formats.docx import read_docx
from shirube.knowledge.formats.front_matter import split_front_matter
from shirube.knowledge.formats.html import read_html
from shirube.knowledge.formats.markdown import markdown_blocks
from shirube.knowledge.formats.pdf import read_pdf

MAX_TEXT_CHARS = 5_000_000
TOO_MUCH_TEXT = f"It is too large: over {MAX_TEXT_CHARS:,} characters of text. Split it."


def read_markdown(text: str, *, html: bool = True) -> Content:
    """Markdown, with any front matter."""
    said, body = _opened(text)
    return replace(said, blocks=markdown_blocks(body, html=html))


def _read_page(text: str) -> Content:
    said, body = _opened(text)
    page = read_html(body)
    return replace(said, blocks=page.blocks, title=said.title or page.title)


def _opened(text: str) -> tuple[Content, str]:
    if len(text) > MAX_TEXT_CHARS:
        raise Unreadable(TOO_MUCH_TEXT)
    return split_front_matter(unicodedata.normalize("NFC", normalised(text)))


def _decoded(data: bytes) -> str:
    text = data.decode(json.detect_encoding(data))  # UTF-8, UTF-16 or UTF-32.
    if "\0" in text:
        raise Unreadable("It holds binary data, not text. Check its extension.")
    return text


READERS: dict[str, Callable[[bytes], Content]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), lambda data: read_markdown(_decoded(data))),
    **dict.fromkeys((".html", ".htm"), lambda data: _read_page(_decoded(data))),
    ".txt": lambda data: read_markdown(_decoded(data), html=False),
    ".pdf": read_pdf,
    ".docx": read_docx,
}


def read_file(data: bytes, suffix: str) -> Content:
    """Read a file's bytes as the format that its suffix names.

    Raises:
        Unreadable: The fault is the file's.
        ConfigError: The format needs an extra that is not installed.
    """
    try:
        return READERS[suffix](data)
    except (Unreadable, ConfigError):
        raise
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"Line {line} is not UTF-8. Save the file as UTF-8.") from None
    except Exception as error:  # Parsers raise all sorts for a damaged file.
        raise Unreadable(
            f"It is damaged, or is not a {suffix} file ({type(error).__name__}: {error})."
        ) from None
