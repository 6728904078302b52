"""`Limit`: a cap on runs or dollars over time, which holds across processes."""

import contextvars
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from shirube._options import check_number
from shirube.context import RunContext
from shirube.errors import BudgetError, ConfigError, ModelError
from shirube.middleware.types import ModelCall, ModelHandler, ToolHandler, ToolInvocation
from shirube.providers import ModelReply
from shirube.store import Store
from shirube.store.database import UNBOUNDED
from shirube.store.spending import Counter


@dataclass(slots=True)
class _Charges:
    """What one run has been charged so far, with the agents that it consulted."""

    counter: Counter
    admitted: bool = False
    usd: float = 0.0


# Set while a tool runs, so that an agent which it consults finds its caller's charges.
_callers: contextvars.ContextVar[dict["Limit", _Charges]] = contextvars.ContextVar("shirube_limits")


@dataclass(frozen=True, eq=False, kw_only=True)
class Limit:
    """Refuses to call a model, with `BudgetError`, once a window's runs or dollars are spent.

    The counts are in the agent's store. A call's cost is known only when it ends, so `usd` can be
    passed by the calls that are under way. `runs` is exact.

    Args:
        usd: The most dollars in a window. Every model then needs a known price.
        runs: The most runs in a window.
        per: Count for each `user`, or for the whole `store`. Runs with no user count as one user's.
        every: The window's length in seconds. Windows are fixed, so the default is a day in UTC.
    """

    usd: float | None = None
    runs: int | None = None
    per: Literal["user", "store"] = "user"
    every: float = 86400

    def __post_init__(self) -> None:
        if self.usd is None and self.runs is None:
            raise ConfigError("Limit needs usd=, runs= or both.")
        if self.usd is not None:
            check_number("usd", self.usd, above=True)
        if self.runs is not None:
            check_number("runs", self.runs, least=1, whole=True)
        check_number("every", self.every, above=True)
        if self.per not in ("user", "store"):
            raise ConfigError(f'Limit(per=) is "user" or "store", not {self.per!r}.')

    @property
    def needs_prices(self) -> bool:
        """If so, an agent with a model of unknown price is refused when it is built."""
        return self.usd is not None

    async def admit(self, store: Store, user_id: str | None) -> None:
        """Raise `BudgetError` if a new run would be refused. A conversation asks before a send."""
        counter = self._counter(store, user_id)
        runs, usd = await counter.read()
        if runs >= (self.runs or UNBOUNDED) or usd >= self._most_usd:
            raise self._spent(counter)

    async def wrap_model(self, ctx: RunContext, call: ModelCall, next: ModelHandler) -> ModelReply:
        charges = self._charges(ctx)
        counter = charges.counter
        if ctx.run.scratch.setdefault(counter, self) is not self:
            await self._check_only(charges)
            return await next(call)
        if not charges.admitted:
            if not await counter.add_run(self.runs or UNBOUNDED, self._most_usd):
                raise self._spent(counter)
            charges.admitted = True
            if ctx.run.turns:  # It resumes an earlier attempt, which has been charged.
                charges.usd = ctx.run.cost_usd or 0.0
        elif self.usd is not None and (await counter.read())[1] >= self.usd:
            raise self._spent(counter)
        if self.usd is None:
            return await next(call)
        before = ctx.run.cost_usd or 0.0
        try:
            reply = await next(call)
        except (ModelError, BudgetError):
            raise
        except BaseException:
            # The vendor bills a call that is cut off, but never says for how much. Were it free,
            # a user could read each answer and stop it just before its end.
            if (ctx.run.cost_usd or 0.0) <= before:
                await counter.add_cost(ctx.run.estimate_cost(call))
            raise
        finally:
            await self._charge(ctx, before)
        if ctx.run.cost_usd is None:
            raise ConfigError(
                f"Limit(usd=) cannot count the cost of {reply.model or call.model!r}, whose price "
                "is unknown. Give its provider price= or like=, or use Limit(runs=)."
            )
        return reply

    async def wrap_tool(self, ctx: RunContext, call: ToolInvocation, next: ToolHandler) -> Any:
        token = _callers.set({**_callers.get({}), self: self._charges(ctx)})
        try:
            return await next(call)
        finally:
            _callers.reset(token)

    async def after_run(self, ctx: RunContext, result: object) -> None:
        if self.usd is not None and ctx.run.scratch.get(self._charges(ctx).counter, self) is self:
            await self._charge(ctx, ctx.run.cost_usd or 0.0)

    async def _check_only(self, charges: _Charges) -> None:
        """An outer limit, such as the entry agent's, has the same counter and charges this run."""
        runs, usd = await charges.counter.read()
        if usd >= self._most_usd or (not charges.admitted and runs > (self.runs or UNBOUNDED)):
            raise self._spent(charges.counter)
        charges.admitted = True

    async def _charge(self, ctx: RunContext, before: float) -> None:
        """A run's own cost takes in side jobs and, once they end, the agents that it consulted."""
        charges, cost = self._charges(ctx), ctx.run.cost_usd or 0.0
        unpaid = cost - (before if ctx.run.nested else charges.usd)
        if unpaid > 1e-12:
            charges.usd += unpaid
            await charges.counter.add_cost(unpaid)

    @property
    def _most_usd(self) -> float:
        return min(self.usd or sys.float_info.max, sys.float_info.max)

    def _charges(self, ctx: RunContext) -> _Charges:
        callers = _callers.get({}) if ctx.run.nested else {}
        if self not in ctx.run.scratch:
            counter = self._counter(_store_for(ctx), ctx.user_id)
            ctx.run.scratch[self] = callers.get(self) or _Charges(counter)
        charges: _Charges = ctx.run.scratch[self]
        return charges

    def _counter(self, store: Store, user_id: str | None) -> Counter:
        # The amounts are no part of the name, so raising a limit keeps what has been spent.
        counted = "+".join(name for name in ("runs", "usd") if getattr(self, name) is not None)
        owner = user_id if self.per == "user" else None
        name = f"{counted} per {self.per} every {self.every:g} s"
        return Counter(store._db, owner or "", name, self.every)

    def _spent(self, counter: Counter) -> BudgetError:
        amounts = [f"{self.runs} runs"] * bool(self.runs) + [f"${self.usd}"] * bool(self.usd)
        until = datetime.fromtimestamp(min(counter.ends_at, 2**37), UTC)
        return BudgetError(
            f"The limit of {' or '.join(amounts)} for each {self.per} has been reached. "
            f"Try again after {until:%Y-%m-%d %H:%M:%S} UTC."
        )


def _store_for(ctx: RunContext) -> Store:
    """A consulted agent is built once, often with no store, and serves the runs of every tenant."""
    top, own = ctx, ctx.run.store
    while top.run.caller:
        top = top.run.caller
    return own._beside(top.run.store, "This limit") if own.persistent else top.run.store
