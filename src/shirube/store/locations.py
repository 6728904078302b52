"""What a user may give as `store=`, and how it may be shown."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from shirube.errors import ConfigError

_OPTIONS = re.compile(r"(?<=[?&])options=([^&]*)&?")
# In `options`, spaces part the arguments unless a backslash comes first.
_SEARCH_PATH = re.compile(r"(?<!\S)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)", re.IGNORECASE)


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def normalise(location: object) -> str | None:
    """A PostgreSQL URL, an absolute path, or `None` for a store in memory."""
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if text is None or text == ":memory:":
        return None
    if isinstance(text, str) and is_postgres(text):
        return text
    if not isinstance(text, str) or not text.strip() or "\0" in text or re.match(r".+://", text):
        given = repr(hide_password(text)) if isinstance(text, str) else type(text).__name__
        raise ConfigError(
            f"A store is the path of a SQLite file, a postgresql:// URL or a Store, not {given}."
        )
    return str(Path(expand_home(text)).absolute())


def expand_home(path: str | os.PathLike[str]) -> str:
    """A leading `~` that names nobody's home is part of the name, as it is to a shell."""
    return os.path.expanduser(path)  # noqa: PTH111  # `Path.expanduser` raises for it.


def search_path(url: str) -> list[str]:
    """The schemas that a PostgreSQL URL names. The store's tables are in the first."""
    paths = _SEARCH_PATH.findall(_options(url)) or [""]
    names = re.findall(r'"((?:[^"]|"")+)"|([^,\s]+)', re.sub(r"\\(.)", r"\1", paths[-1]))
    return [quoted.replace('""', '"') or bare.lower() for quoted, bare in names] or ["shirube"]


def with_schema(url: str, schema: str | None) -> str:
    """`url` with a plain name, or nothing, in place of its search path."""
    options = _SEARCH_PATH.sub("", _options(url)) + (f" -csearch_path={schema}" if schema else "")
    url, options = _OPTIONS.sub("", url).rstrip("?&"), options.strip()
    separator = "&" if re.search(r"\?\w+=", url) else "?"
    return f"{url}{separator}options={quote(options)}" if options else url


def _options(url: str) -> str:
    return unquote(["", *_OPTIONS.findall(url)][-1])


def describe(location: str) -> str:
    """A location as it may be shown."""
    return hide_password(location) if is_postgres(location) else location


def hide_password(url: str) -> str:
    """`url` as it may be shown, even if its password was not properly encoded."""
    url = re.sub(r"(password=)[^&]*", r"\1***", url)
    return re.sub(r"(://[^:/]*:).*@", r"\1***@", url, flags=re.DOTALL)
