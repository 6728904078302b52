"""Who is calling, and what they may do."""

import hashlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, TypeAlias

from shirube._options import check_id
from shirube.errors import ConfigError

if TYPE_CHECKING:
    from starlette.requests import Request


@dataclass(frozen=True, slots=True)
class Identity:
    """What `auth` returns when a user's id alone does not say enough.

    Attributes:
        user_id: Who is calling.
        approver: Whether they may list and decide other users' approvals. Never their own.
        staff: Whether they may list, read, take over and answer escalated conversations.
        name: What customers see this member of staff as. Without it, they see `user_id`.
        tenant: The organisation that the caller belongs to. It is for the function that
            `create_app` is given, which picks that tenant's agent.
    """

    user_id: str
    _: KW_ONLY
    approver: bool = False
    staff: bool = False
    name: str | None = None
    tenant: str | None = None

    def __post_init__(self) -> None:
        check_id("user_id", self.user_id)
        for field in ("approver", "staff"):
            if not isinstance(right := getattr(self, field), bool):
                raise ConfigError(f"{field} must be True or False, not {right!r}.")
        for field in ("name", "tenant"):
            if (text := getattr(self, field)) is not None:
                check_id(field, text)


Auth: TypeAlias = Callable[["Request"], Identity | str | Awaitable[Identity | str | None] | None]


@dataclass(frozen=True, slots=True)
class Caller:
    """Whoever a request was accepted from. With no `auth` that is the operator, who has no id."""

    user_id: str | None
    approver: bool
    staff: bool = False
    name: str | None = None
    tenant: str | None = None

    @classmethod
    def of(cls, identity: Identity) -> "Caller":
        return cls(
            identity.user_id,
            approver=identity.approver,
            staff=identity.staff,
            name=identity.name,
            tenant=identity.tenant,
        )

    @property
    def key(self) -> tuple[str | None, str] | None:
        """What a user's limits are counted by. Two tenants may each have a user of one name."""
        return None if self.user_id is None else (self.tenant, self.user_id)

    @property
    def staff_id(self) -> str:
        return self.user_id or "operator"

    def may_decide_for(self, user_id: str | None) -> bool:
        return self.approver and (self.user_id is None or self.user_id != user_id)

    def run_id(self, agent: str, *key: str) -> str:
        """Run ids are global in a store, so one user's key must never name another's run."""
        named = json.dumps([agent, self.user_id, *key])
        return f"run_{hashlib.sha256(named.encode()).hexdigest()[:32]}"


OPERATOR = Caller(None, approver=True, staff=True)
