"""What a model calls a server's tools: names that every vendor accepts, the same in every process.

A name depends on its own server and tool alone, so a new tool never renames an old one, and a
stored approval or history stays valid.
"""

import hashlib
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from shirube.tools.definition import LEGAL_NAME


def prefix_of(server: str) -> str:
    """What the server's tools' names begin with. Its only `__` is at its end."""
    slug = re.sub(r"[^A-Za-z0-9-]+", "_", server).strip("_")
    if not server.isascii() or not 0 < len(slug) <= 40:
        slug = f"{slug[:24].rstrip('_')}_{_digest(server)}"
    return f"{slug}__" if re.match("[A-Za-z_]", slug) else f"_{slug}__"


def tool_name(server: str, tool: str) -> str:
    name = prefix_of(server) + tool
    if LEGAL_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:55]}_{_digest(tool)}"


def matches(spellings: Iterable[str], globs: Iterable[str]) -> bool:
    return any(fnmatchcase(spelling, glob) for glob in globs for spelling in spellings)


def could_match(server: str, globs: Iterable[str]) -> bool:
    """Whether any tool of `server` could match, judging by what precedes each first wildcard."""
    starts = [re.split(r"[*?[]", glob)[0] for glob in globs]
    return any(
        prefix.startswith(start) or start.startswith(prefix)
        for prefix in (prefix_of(server), f"{server}__")
        for start in starts
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
