"""Reads and writes the files of a suite. Any fault is a `ConfigError` that names the file."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shirube.errors import ConfigError


def read_text(path: Path, limit: int | None = None) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(-1 if limit is None else limit + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    if limit is not None and len(data) > limit:
        raise ConfigError(f"{path} is larger than {limit:,} bytes. Split it into several files.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def write_text(path: Path, text: str) -> None:
    """An interrupted write leaves a regular file as it was."""
    with _writing(path) as target:
        target.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
        if target != path:
            target.replace(path)


def check_writable(path: Path) -> None:
    """Raise now what `write_text` would raise once the results had been paid for."""
    with _writing(path) as target:
        if target != path:
            target.touch()
        elif path.is_file() or not path.exists():  # To open a pipe would end its reader's input.
            path.open("a").close()


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    """Where to write: a temporary file beside `path`, or `path` if it must not be replaced."""
    try:
        if path.is_dir():
            raise ConfigError(f"{path} is a folder. Name a file to write.")
        # Such as /dev/stdout or /dev/null, which root is allowed to replace.
        if path.is_symlink() or (path.exists() and not path.is_file()):
            yield path
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.parent / f".{path.name}.{os.urandom(4).hex()}"
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None


def file_stem(name: str) -> str:
    """A name that is safe in any folder, and differs for names that differ only in case."""
    stem = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:60]
    if stem == name:
        return stem
    return f"{stem}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")
