"""Stands between a trial and every provider, to count what is spent and to record or replay."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from shirube.errors import ConfigError, ModelError, ShirubeError
from shirube.evals.checks import NotGraded
from shirube.evals.recording import RecordedRequest, Recording
from shirube.evals.trial import Spending
from shirube.model.chain import intercept
from shirube.model.cost import price
from shirube.model.targets import Target
from shirube.providers import ModelReply, ModelRequest


class OverBudget(ShirubeError):
    """The suite has spent its limit."""

    code = "budget_exceeded"


@dataclass(slots=True)
class Budget:
    """What all the trials of a suite may spend."""

    limit: float
    spent: float = 0.0

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.limit


@dataclass(slots=True)
class Meter:
    """One trial's model calls.

    Attributes:
        offered: The suite's names of tools, to which each call adds those that it offers.
        fault: Why a call was not made. It is kept here, since a tool or middleware that stood in
            between may have swallowed the exception.
    """

    number: int
    budget: Budget | None
    recording: Recording | None
    replays: bool
    ignore: Sequence[re.Pattern[str]]
    offered: set[str]
    fault: ShirubeError | None = None

    @contextmanager
    def charging(self, spending: Spending) -> Iterator[None]:
        """Add the cost of all model calls in this block, and in its tasks, to `spending`."""

        async def complete(target: Target, request: ModelRequest) -> ModelReply:
            self.offered.update(tool.name for tool in request.tools)
            reply = await self._complete(target, request)
            spending.charges.append(charge := target.charge(request.model, reply))
            if self.budget:
                self.budget.spent += price(charge) or 0.0
            return reply

        token = intercept.set(complete)
        try:
            yield
        finally:
            intercept.reset(token)

    async def _complete(self, target: Target, request: ModelRequest) -> ModelReply:
        if self.budget:
            self._check(self.budget, target, request.model)
        if self.fault:
            raise self.fault
        if not self.recording:
            return await target.provider.complete(request)
        recorded = RecordedRequest(request, self.ignore)
        if self.replays:
            try:
                return self.recording.take(self.number, recorded)
            except NotGraded as miss:
                self.fault = miss
                raise
        try:
            reply = await target.provider.complete(request)
        except ModelError as error:
            self.recording.add(self.number, recorded, error)
            raise
        self.recording.add(self.number, recorded, reply)
        return reply

    def _check(self, budget: Budget, target: Target, model: str) -> None:
        if budget.is_spent:
            self.fault = OverBudget(f"The suite has spent its ${budget.limit:g}.")
        elif price(target.charge(model)) is None:
            self.fault = ConfigError(
                f"The spending limit cannot be enforced, because the price of {model!r} is "
                "unknown. Give its provider price= or like=."
            )
