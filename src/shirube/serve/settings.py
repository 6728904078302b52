"""The arguments of `create_app`, checked."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from shirube._options import check_number
from shirube.agent import Agent
from shirube.errors import ConfigError
from shirube.serve.identity import Identity

if TYPE_CHECKING:
    from starlette.requests import Request

Auth: TypeAlias = Callable[["Request"], Identity | str | Awaitable[Identity | str | None] | None]
Deps: TypeAlias = Callable[["Request", str | None], Any]


@dataclass(frozen=True, slots=True)
class Settings:
    agent: Agent[Any]
    auth: Auth | None
    deps: Deps | None
    tool_details: bool
    max_body_bytes: int
    max_runs: int
    max_runs_per_user: int
    drain_timeout: float

    def __post_init__(self) -> None:
        if not isinstance(self.agent, Agent):
            raise ConfigError(f"create_app() takes an Agent, not a {type(self.agent).__name__}.")
        if not (self.auth is None or callable(self.auth)):
            raise ConfigError("auth must be a function of the request that returns a user's id.")
        if not (self.deps is None or callable(self.deps)):
            raise ConfigError("deps must be a function of the request and the user's id.")
        for name in ("max_body_bytes", "max_runs", "max_runs_per_user"):
            check_number(name, getattr(self, name), least=1, whole=True)
        check_number("drain_timeout", self.drain_timeout)
