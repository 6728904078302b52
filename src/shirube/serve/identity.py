"""Who is calling, and what they may do."""

import hashlib
import json
from dataclasses import KW_ONLY, dataclass

from shirube.agent.requests import check_id
from shirube.errors import ConfigError


@dataclass(frozen=True, slots=True)
class Identity:
    """What `auth` returns when a user's id alone does not say enough.

    Attributes:
        user_id: Who is calling.
        approver: Whether they may list and decide other users' approvals. Never their own.
    """

    user_id: str
    _: KW_ONLY
    approver: bool = False

    def __post_init__(self) -> None:
        check_id("user_id", self.user_id)
        if not isinstance(self.approver, bool):
            raise ConfigError(f"approver must be True or False, not {self.approver!r}.")


@dataclass(frozen=True, slots=True)
class Caller:
    """Whoever a request was accepted from. With no `auth` that is the operator, who has no id."""

    user_id: str | None
    approver: bool

    def may_decide_for(self, user_id: str | None) -> bool:
        return self.approver and (self.user_id is None or self.user_id != user_id)

    def run_id(self, agent: str, *key: str) -> str:
        """Run ids are global in a store, so one user's key must never name another's run."""
        named = json.dumps([agent, self.user_id, *key])
        return f"run_{hashlib.sha256(named.encode()).hexdigest()[:32]}"


OPERATOR = Caller(None, approver=True)
