"""Keeps what a server was given to prove itself out of what it says back."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shirube.mcp.servers import McpServer

# A shorter one may be a word, such as the password "postgres", which results need for themselves.
_SHORTEST = 12
_NAMED = re.compile(
    r"(?:(?:api|access|secret|private)[-_]?key|token|secret|password|authorization)"
    r"(?:[=:] ?| )(?:(?:bearer|basic|token) )?([^\s&]+)",
    re.IGNORECASE,
)


def credentials_of(server: "McpServer") -> list[str]:
    """Its `auth`, and any variable, header, argument or URL parameter that is named like one."""
    given = [f"{name}={value}" for name, value in (*server.env.items(), *server.headers.items())]
    given += [" ".join(map(str, server.args)), server.url or ""]
    found = [server.auth, *(value for text in given for value in _NAMED.findall(text))]
    return [value for value in found if isinstance(value, str) and len(value) >= _SHORTEST]


def hide(value: Any, secrets: Sequence[str]) -> Any:
    """Text, or a JSON value, without `secrets`."""
    if isinstance(value, str):
        for secret in sorted(secrets, key=len, reverse=True):
            value = value.replace(secret, "[hidden]")
    elif secrets and isinstance(value, list):
        return [hide(item, secrets) for item in value]
    elif secrets and isinstance(value, dict):
        return {hide(key, secrets): hide(item, secrets) for key, item in value.items()}
    return value
