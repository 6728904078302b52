"""The arguments of `create_app`, checked."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from shirube._options import check_number
from shirube.agent import Agent
from shirube.errors import ConfigError
from shirube.serve.identity import Auth, Identity

if TYPE_CHECKING:
    from starlette.requests import Request

AgentFor: TypeAlias = Callable[[Identity], Agent[Any] | Awaitable[Agent[Any] | None] | None]
Deps: TypeAlias = Callable[["Request", str | None], Any]

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    agent: Agent[Any] | AgentFor
    auth: Auth | None
    deps: Deps | None
    allowed_origins: tuple[str, ...]
    tool_details: bool
    max_body_bytes: int
    max_file_bytes: int = 0
    max_runs: int
    max_runs_per_user: int
    drain_timeout: float

    def __post_init__(self) -> None:
        if not isinstance(self.agent, Agent):
            if not callable(self.agent):
                raise ConfigError(
                    f"create_app() takes an Agent, not a {type(self.agent).__name__}. "
                    "It also takes a function from an Identity to an Agent."
                )
            if self.auth is None:
                raise ConfigError("To pick an agent for each Identity, create_app() needs auth=.")
        if not (self.auth is None or callable(self.auth)):
            raise ConfigError("auth must be a function of the request that returns a user's id.")
        if not (self.deps is None or callable(self.deps)):
            raise ConfigError("deps must be a function of the request and the user's id.")
        for name in ("max_body_bytes", "max_runs", "max_runs_per_user"):
            check_number(name, getattr(self, name), least=1, whole=True)
        check_number("max_file_bytes", self.max_file_bytes, whole=True)
        check_number("drain_timeout", self.drain_timeout)


def parse_origins(given: Iterable[str]) -> tuple[str, ...]:
    """Origins as a browser sends them, which it compares letter for letter."""
    origins = []
    for each in [given] if isinstance(given, str) else given:
        origin = str(each).strip().lower().removesuffix("/")
        if not _ORIGIN.fullmatch(origin):
            raise ConfigError(
                f"allowed_origins has {each!r}, which is not an origin. Give a scheme and an ASCII "
                "host with no path or wildcard, such as 'https://shop.example'."
            )
        origins.append(_DEFAULT_PORT.sub(r"\1\2", origin))
    return tuple(origins)
