"""Word documents, by way of HTML."""

import io
import zipfile

from shirube._options import import_extra
from shirube.knowledge.formats.blocks import Content, Unreadable
from shirube.knowledge.formats.html import read_html

MAX_XML_BYTES = 30 * 2**20

# Word puts an encrypted document in the container that it used for .doc files.
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_STYLES = "p[style-name='Title'] => h1:fresh"


def read_docx(data: bytes) -> Content:
    """The document's text, headings, lists and tables."""
    mammoth = import_extra("mammoth", "documents")
    if data.startswith(_OLE_SIGNATURE):
        raise Unreadable("It is encrypted, or an old .doc. Save it as .docx, with no password.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = [part for part in archive.infolist() if "/media/" not in part.filename]
    if sum(part.file_size for part in parts) > MAX_XML_BYTES:
        raise Unreadable(f"It is too large: unpacked, over {MAX_XML_BYTES >> 20} MiB. Split it.")
    converted = mammoth.convert_to_html(
        io.BytesIO(data),
        style_map=_STYLES,
        include_embedded_style_map=False,
        convert_image=lambda image: [],
    )
    return read_html(converted.value)
