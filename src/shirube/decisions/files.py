"""Tools that read files, confined to some directories.

A path is judged by where it really leads, after links and `..`. One that leads elsewhere gets the
same refusal whether or not anything is there.
"""

import fnmatch
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from shirube._secrets import strip_secrets
from shirube.tools import Tool, tool
from shirube.tools.results import cut

_LARGEST_FILE = 10 << 20
_MOST_RESULTS = 200
_LONGEST_MATCH = 500


class Files:
    """`roots` are real paths. Relative paths begin at `start`."""

    def __init__(self, roots: Sequence[Path], start: Path, *, hide_secrets: bool) -> None:
        self._roots, self._start, self._hide_secrets = roots, start, hide_secrets

    def tools(self) -> list[Tool]:
        methods = (self.read_file, self.list_files, self.search_files)
        return [tool(each, read_only=True, untrusted=True, reveal_pii=True) for each in methods]

    def read_file(self, path: str, first_line: int = 1) -> str:
        """Read a text file.

        Args:
            path: The file.
            first_line: Where to begin, for a file too long to be read at once.
        """
        lines = self._lines(_text_of(self._confine(path)))
        return "\n".join(lines[max(first_line, 1) - 1 :])

    def list_files(self, directory: str = ".", pattern: str = "*") -> str:
        """List the files in a directory, at any depth.

        Args:
            directory: Where to look.
            pattern: A glob for the names, such as *.py.
        """
        return _some(self._shown(file) for file in self._walk(directory, pattern))

    def search_files(self, text: str, directory: str = ".", pattern: str = "*") -> str:
        """Find the lines that hold some text, in upper or lower case.

        Args:
            text: What to find. It is not a regular expression.
            directory: Where to look, at any depth.
            pattern: A glob for the names of the files, such as *.py.
        """
        return _some(self._matches(text.casefold(), self._walk(directory, pattern)))

    def _matches(self, text: str, files: Iterator[Path]) -> Iterator[str]:
        for file in files:
            with suppress(OSError, ValueError):  # One unreadable file does not end a search.
                for number, line in enumerate(self._lines(_text_of(self._confine(file))), 1):
                    if text in line.casefold():
                        yield f"{self._shown(file)}:{number}: {cut(line, _LONGEST_MATCH)}"

    def _lines(self, text: str) -> list[str]:
        """The gate knows a private key by its first line, which a page or a match may lack."""
        if self._hide_secrets and "PRIVATE KEY" in text:
            text = strip_secrets(text, keep_lines=True)
        return text.split("\n")

    def _walk(self, directory: str, pattern: str) -> Iterator[Path]:
        top = self._confine(directory)
        if not top.is_dir():
            raise NotADirectoryError(f"{directory} is not a directory.")
        pattern = pattern.removeprefix("**/")
        for folder, folders, names in os.walk(top):  # It does not follow links to directories.
            folders[:] = sorted(name for name in folders if name != ".git")
            for file in (Path(folder, name) for name in sorted(names)):
                fits = fnmatch.filter([file.name, str(file.relative_to(top))], pattern)
                if fits and (not file.is_symlink() or self._allows(_real(file))):
                    yield file

    def _confine(self, path: str | Path) -> Path:
        # Twice: at a loop of links, realpath gives up and leaves the rest of the path unresolved.
        real = _real(self._start / path)
        if not self._allows(real) or _real(real) != real:
            allowed = ", ".join(map(str, self._roots))
            raise PermissionError(f"{path} is outside the allowed directories: {allowed}")
        return real

    def _allows(self, real: Path) -> bool:
        return any(map(real.is_relative_to, self._roots))

    def _shown(self, file: Path) -> str:
        return str(file.relative_to(self._start) if file.is_relative_to(self._start) else file)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _text_of(file: Path) -> str:
    if not file.is_file():  # Opening a pipe would wait for ever.
        raise FileNotFoundError(f"{file} is not a file. Use list_files to see what there is.")
    if file.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"{file} is larger than {_LARGEST_FILE >> 20} MiB, so it is not read.")
    text = file.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{file} is not UTF-8 text.")
    return text


def _some(results: Iterator[str]) -> str:
    found = list(itertools.islice(results, _MOST_RESULTS + 1))
    if len(found) > _MOST_RESULTS:
        found[-1] = "[There are more. Narrow the directory or the pattern.]"
    return "\n".join(found) or "Nothing was found."
