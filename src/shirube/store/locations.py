"""What a user may give as `store=`, and how it may be shown."""

import os
import re
from pathlib import Path

from shirube.errors import ConfigError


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


def describe(location: str) -> str:
    """A location as it may be shown."""
    return hide_password(location) if is_postgres(location) else location


def hide_password(url: str) -> str:
    """`url` as it may be shown, even if its password was not properly encoded."""
    url = re.sub(r"(password=)[^&]*", r"\1***", url)
    return re.sub(r"(://[^:/]*:).*@", r"\1***@", url, flags=re.DOTALL)
