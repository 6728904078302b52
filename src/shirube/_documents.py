"""Checks a `Document` as it comes in, so that later code can rely on its type and encoding."""

import codecs
import re
from dataclasses import replace

from shirube.errors import ConfigError
from shirube.messages import TEXT_TYPES, Document, Part

_CHARSET = re.compile(r';\s*charset\s*=\s*"?([^";\s]+)', re.IGNORECASE)
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


def is_readable(document: Document) -> bool:
    """Whether a document is of a type that models take: a PDF, or text."""
    return document.media_type.lower().startswith(("application/pdf", *TEXT_TYPES))


def checked_part(part: Part) -> Part:
    """A part of a prompt, with any text in UTF-8. Raises `ConfigError` if it cannot be read."""
    if not isinstance(part, Document):
        return part
    if not is_readable(part):
        raise ConfigError(
            f"A Document is a PDF or text, not {part.media_type!r}. Convert it, or if it is text, "
            "give media_type='text/plain'. A picture goes in an Image."
        )
    return as_utf8(part)


def decoded_part(part: Part) -> Part:
    """A part that is too late to refuse, with any text in UTF-8, or else a note in its place."""
    try:
        return as_utf8(part) if isinstance(part, Document) else part
    except ConfigError as error:
        return f"[Left out: {error}]"


def as_utf8(document: Document) -> Document:
    """A text file in UTF-8, which the guardrails and providers assume. Other files are unchanged.

    Raises:
        ConfigError: Its bytes are not in the encoding that its mark or its charset gives.
    """
    data, media_type = document.data, document.media_type.partition(";")[0].strip().lower()
    if document.url or not media_type.startswith(TEXT_TYPES):
        return document
    marked = [name for name, marks in _BYTE_ORDER_MARKS.items() if data.startswith(marks)]
    encoding = [*marked, *_CHARSET.findall(document.media_type), "utf-8"][0]
    try:
        if codecs.lookup(encoding).name in ("idna", "punycode"):  # Not for files, and quadratic.
            raise LookupError(encoding)
        data = data.decode(encoding).encode()
        if b"\0" in data:  # As in UTF-16 with no mark, which would hide its text from masking.
            raise UnicodeError
    except (LookupError, ValueError):
        raise ConfigError(
            f"A {media_type} Document cannot be read as {encoding}. Save it as UTF-8, or name its "
            f"encoding, as in media_type='{media_type}; charset=windows-1252'."
        ) from None
    return replace(document, data=data, media_type=media_type)
