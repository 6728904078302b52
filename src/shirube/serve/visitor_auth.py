"""Anonymous visitors, for a public page that has no sign-in."""

import base64
import hmac
import ipaddress
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeAlias

from shirube._options import check_number
from shirube.errors import ConfigError
from shirube.serve.identity import Auth, Identity
from shirube.serve.problems import Problem, log

if TYPE_CHECKING:
    from starlette.requests import Request

    from shirube.serve.replies import Visitor

TenantOf: TypeAlias = Callable[["Request"], str | Awaitable[str | None] | None]

_PREFIX = "visitor:"
_SHORTEST_STRONG_SECRET = 16


def visitors(
    secret: str | bytes,
    otherwise: Auth | None = None,
    *,
    tenant: TenantOf | None = None,
    lifetime: float = 30 * 86400,
    max_per_address: int = 20,
    max_per_minute: int = 600,
) -> "Visitors":
    """An `auth` under which `POST /visitors` gives anyone a bearer token for a new `visitor:` id.

    Anyone can then spend your money, so give the agent a `Limit(per="store")` too.

    Args:
        secret: Signs the tokens. Give every replica the same. Changing it ends every token.
        otherwise: The `auth` of all other callers, such as staff. Without it they get 401.
        tenant: Given the request for a token, returns the tenant that the visitor then belongs
            to, or `None` to refuse with 403.
        lifetime: Seconds that a token lasts. After that its holder becomes a new visitor.
        max_per_address: New visitors a minute from one address, in this process. One more gets 429.
        max_per_minute: Likewise, from all addresses together.

    Raises:
        ConfigError: The secret is empty, or an option is impossible.
    """
    if not isinstance(secret, str | bytes) or not secret.strip():
        raise ConfigError("visitors() needs a secret. Make one with secrets.token_urlsafe().")
    if len(secret) < _SHORTEST_STRONG_SECRET:
        log.warning("The secret of visitors() is short enough to guess, and so to forge tokens.")
    if not (otherwise is None or callable(otherwise)):
        raise ConfigError("otherwise must be a function of the request that returns a user's id.")
    if not (tenant is None or callable(tenant)):
        raise ConfigError("tenant must be a function of the request that returns a tenant's name.")
    check_number("lifetime", lifetime, least=1)
    check_number("max_per_address", max_per_address, least=1, whole=True)
    check_number("max_per_minute", max_per_minute, least=1, whole=True)
    key = secret.encode() if isinstance(secret, str) else secret
    return Visitors(
        key, otherwise, tenant, lifetime=lifetime, rate=_RateLimit(max_per_address, max_per_minute)
    )


class Visitors:
    """Issues and checks tokens. One is `ID.EXPIRY.TENANT.SIGNATURE`, so nothing is stored."""

    def __init__(
        self,
        key: bytes,
        otherwise: Auth | None,
        tenant: TenantOf | None,
        *,
        lifetime: float,
        rate: "_RateLimit",
    ) -> None:
        self._key, self._otherwise, self._tenant = key, otherwise, tenant
        self._lifetime, self._rate = lifetime, rate

    async def __call__(self, request: "Request") -> Identity | None:
        from shirube.serve.access import ask_auth  # It needs the `serve` extra.

        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token.startswith(_PREFIX):
            return self._holder(token)
        return await ask_auth(self._otherwise, request) if self._otherwise else None

    async def issue(self, request: "Request") -> "Visitor":
        from shirube.serve.access import call_hook

        tenant = await call_hook(self._tenant, request) if self._tenant else ""
        if self._tenant and not tenant:
            raise Problem("forbidden")
        self._rate.admit(_network_of(request.client.host if request.client else ""))
        user_id, expiry = _PREFIX + secrets.token_hex(16), int(time.time() + self._lifetime)
        claim = f"{user_id}.{expiry}.{base64.urlsafe_b64encode(tenant.encode()).decode()}"
        return {
            "token": f"{claim}.{self._sign(claim)}",
            "user_id": user_id,
            "expires_at": datetime.fromtimestamp(expiry, UTC).isoformat(),
        }

    def _holder(self, token: str) -> Identity | None:
        claim, _, signature = token.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._sign(claim).encode()):
            return None
        user_id, expiry, tenant = claim.split(".")
        if time.time() >= int(expiry):
            return None
        return Identity(user_id, tenant=base64.urlsafe_b64decode(tenant).decode() or None)

    def _sign(self, claim: str) -> str:
        # Prefixed, so that nothing else that the app signs with this secret is a token.
        return hmac.digest(self._key, f"shirube visitor {claim}".encode(), "sha256").hex()


class _RateLimit:
    """Counts in fixed windows of a minute. Only admissions count, so its size is bounded."""

    def __init__(self, per_address: int, in_all: int) -> None:
        self._per_address, self._in_all = per_address, in_all
        self._ends, self._counts = 0.0, Counter[str]()

    def admit(self, address: str) -> None:
        now = time.monotonic()
        if now >= self._ends:
            self._ends, self._counts = now + 60, Counter()
        if self._counts[address] >= self._per_address or self._counts.total() >= self._in_all:
            problem = Problem("too_many_visitors")
            problem.headers["Retry-After"] = str(int(self._ends - now) + 1)
            raise problem
        self._counts[address] += 1


def _network_of(host: str) -> str:
    """One IPv6 subscriber has a whole /64, which counts as one address."""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
