"""Where a provider's requests go, and as whom: checked when it is built, with no I/O."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import SplitResult, urlsplit

from shirube.errors import ConfigError, ModelErrorKind


class Signer(Protocol):
    """Credentials that may differ from one attempt to the next."""

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        """The headers that authenticate one POST. Raises `ModelError`."""
        ...

    def forget(self) -> None:
        """The server refused the last credential, so do not send that one again."""
        ...


class Splitter(Protocol):
    """Finds the events in a stream's bytes."""

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that `chunk` completes."""
        ...


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Endpoint:
    """A server's address, and the headers for it.

    Attributes:
        secrets: The values to keep out of sight.
        signer: Adds more headers at each attempt.
        account: The options that decide whom `signer` signs as, for telling endpoints apart.
    """

    url: SplitResult
    headers: Mapping[str, str]
    secrets: tuple[str, ...]
    signer: Signer | None = None
    account: tuple[object, ...] = ()

    @property
    def address(self) -> str:
        """`host:port`."""
        return f"{self.url.hostname}:{self.url.port or (443 if self.url.scheme == 'https' else 80)}"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Deployment:
    """How one model is reached. The fields with defaults are what a cloud changes.

    Attributes:
        wire: The name of the format's module.
        family: The vendor whose table of models applies.
        known_as: The model's name in that table.
        paths: What follows the base URL, for a plain call and for a stream.
        quirks_of: The `host:port` whose quirks apply, if not the endpoint's own.
        schemas: False if the model cannot be held to a schema here, though it can elsewhere.
        adapt: Changes a request's body in place.
        splitter: Reads a stream that is not server-sent events.
        advice: What to do about each kind of error.
    """

    endpoint: Endpoint
    wire: str
    family: str
    known_as: str
    paths: tuple[str, str] | None = None
    quirks_of: str | None = None
    schemas: bool = True
    adapt: Callable[[dict[str, Any]], None] | None = None
    splitter: Callable[[], Splitter] | None = None
    advice: Mapping[ModelErrorKind, str] = field(default_factory=dict)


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


def without_suffix(url: SplitResult, pattern: str) -> SplitResult:
    """The URL less the path of one API, as consoles and other SDKs write it."""
    return url._replace(path=re.sub(f"({pattern})$", "", url.path))


def check_label(value: object, name: str, example: str, pattern: str = r"[a-zA-Z0-9-]+") -> str:
    """A region's name or the like. It goes into a host or a path, and must not change either."""
    if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
        raise ConfigError(f"{name} must be a name such as {example!r}.")
    return value.strip()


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
