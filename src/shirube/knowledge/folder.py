"""Which files of a folder are documents."""

import os
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from shirube.knowledge.formats import READERS

MAX_SOURCE_CHARS = 500

# Documents that cannot be read. Unlike pictures and the like, they are reported as problems.
_OTHER_DOCUMENTS = ".adoc .csv .doc .epub .odt .pages .ppt .pptx .rst .rtf .xls .xlsx"
# Hidden files, Word's lock files, and what macOS adds to an archive.
_SKIPPED = (".", "~$", "__MACOSX")


@dataclass(slots=True)
class Listing:
    """A folder's documents by source, and what is wrong with the paths that give none.

    Whatever is indexed at or below a path in `problems` may still exist, so it is not removed.
    """

    files: dict[str, Path] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)

    def is_gone(self, source: str) -> bool:
        """Whether there is surely no such file."""
        unknown = (source == path or source.startswith(f"{path}/") for path in self.problems)
        return source not in self.files and not any(unknown)


def list_documents(root: Path) -> Listing:
    """The documents in and below `root`, which may also be one file."""
    listing = Listing()
    if root.is_file():
        _add_file(listing, root.name, root)
    elif root.is_dir():
        _add_folder(listing, root.resolve(), "", (root.resolve(),))
    return listing


def _add_folder(listing: Listing, folder: Path, prefix: str, above: tuple[Path, ...]) -> None:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        listing.problems[prefix.rstrip("/") or "."] = f"It cannot be listed: {error.strerror}."
        return
    for entry in entries:
        if entry.name.startswith(_SKIPPED):
            continue
        # macOS spells accents differently from Linux, and replicas must agree on a source.
        source, path = prefix + unicodedata.normalize("NFC", entry.name), Path(entry.path)
        real = Path(os.path.realpath(path)) if entry.is_symlink() else path
        if real is not path and not (real.is_relative_to(above[0]) and os.path.exists(real)):  # noqa: PTH110
            listing.problems[source] = "It is a link to nothing in the folder. Copy the file in."
        elif entry.is_dir():
            if real not in above:
                _add_folder(listing, real, f"{source}/", (*above, real))
        elif entry.is_file():
            _add_file(listing, source, path)


def _add_file(listing: Listing, source: str, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in READERS and len(source) <= MAX_SOURCE_CHARS:
        listing.files[source] = path
    elif suffix in READERS:
        listing.problems[source] = f"Its path has over {MAX_SOURCE_CHARS} characters. Shorten it."
    elif suffix in _OTHER_DOCUMENTS.split():
        listing.problems[source] = (
            f"{suffix} files are not read. Save it as Markdown, HTML, text, PDF or DOCX."
        )
