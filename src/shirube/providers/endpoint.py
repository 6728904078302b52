"""Where a provider's requests go, and as whom: checked when it is built, with no I/O."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import SplitResult, urlsplit

from shirube.errors import ConfigError


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Endpoint:
    """A server's address, and the headers for it. `secrets` are the values to keep out of sight."""

    url: SplitResult
    headers: Mapping[str, str]
    secrets: tuple[str, ...]

    @property
    def address(self) -> str:
        """`host:port`."""
        return f"{self.url.hostname}:{self.url.port or (443 if self.url.scheme == 'https' else 80)}"


def from_environment(*names: str) -> str | None:
    """The first of these variables that is not blank."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


# No message below quotes the value that it refuses: that may be, or hold, a key.


def parse_url(base_url: object, source: str) -> SplitResult:
    """The parts of a base URL that came from `source`."""
    try:
        url = urlsplit(base_url.strip()) if isinstance(base_url, str) else None
        if url and url.port == 0:  # Reading the port checks it.
            url = None
    except ValueError:
        url = None
    if not url or url.scheme not in ("http", "https") or not url.hostname or " " in url.netloc:
        raise ConfigError(f"{source} must be an http(s) URL, such as http://localhost:11434/v1.")
    if "@" in url.netloc:
        raise ConfigError(f"{source} must hold no credentials. Use api_key= or headers= for them.")
    return url._replace(path=url.path.rstrip("/"), fragment="")


def check_key(key: object, source: str) -> str:
    """The key, without the white space that files and terminals leave around one."""
    if not isinstance(key, str):
        raise ConfigError(f"{source} must be text, not {type(key).__name__}.")
    if not re.fullmatch(r"[!-~]*", key.strip()):
        raise ConfigError(f"{source} holds a space or a character that no key has. Copy it again.")
    return key.strip()


def check_headers(headers: object) -> dict[str, str]:
    """The headers, with their names in lower case."""
    if not isinstance(headers, Mapping):
        raise ConfigError(f"headers must be a dict, not {type(headers).__name__}.")
    for name, value in headers.items():
        if not isinstance(name, str) or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ConfigError("A name in headers is not legal. Use letters, digits and hyphens.")
        if not isinstance(value, str) or not re.fullmatch(r"[\t -~]*", value.strip()):
            raise ConfigError(f"The header {name!r} must be one line of ASCII text.")
    return {name.lower(): value.strip() for name, value in headers.items()}


def credentials_in(headers: Mapping[str, str]) -> tuple[str, ...]:
    """The values, without a scheme such as `Bearer`, of the headers that look like credentials."""
    return tuple(
        value.split()[-1]
        for name, value in headers.items()
        if value and re.search(r"auth|key|token|secret|cookie|password", name)
    )
