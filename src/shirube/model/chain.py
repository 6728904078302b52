"""One reply from a chain of models. Only the model call is ever repeated, never a tool."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from shirube.errors import ConfigError, ModelError, ShirubeError
from shirube.messages import Message
from shirube.model.cost import Charge
from shirube.model.retry import Retry, delay_after
from shirube.model.targets import Target, primary_target
from shirube.providers import ModelReply, ModelRequest, Provider, Schema
from shirube.providers.credentials import ApiKey
from shirube.traces import Trace

# Makes each call that is not streamed, in its provider's place. Evals count and record with it.
intercept: ContextVar[Callable[[Target, ModelRequest], Awaitable[ModelReply]] | None] = ContextVar(
    "shirube_intercept", default=None
)


class Restart(NamedTuple):
    """An attempt failed and another follows, so the text so far is void."""

    reason: str


class Replied(NamedTuple):
    reply: ModelReply
    charge: Charge


def _untraced(data: dict[str, Any]) -> AbstractContextManager[Trace]:
    return nullcontext(Trace("model.call", 0, data=data))


@dataclass(slots=True, eq=False, repr=False)
class ChainRequest:
    """What to ask, and the caller's part in asking it.

    Attributes:
        request: Builds the request for a model's name.
        tier: Which model to take from a catalog.
        trace: Opens the trace of one attempt.
        scrub: Takes secrets and personal data out of an error's text.
        failed: Targets that failed where another succeeded. They are tried last from then on.
    """

    request: Callable[[str], ModelRequest]
    tier: str = "moderate"
    trace: Callable[[dict[str, Any]], AbstractContextManager[Trace]] = _untraced
    scrub: Callable[[str], str] = str
    failed: list[Target] = field(default_factory=list)


class FallbackChain(NamedTuple):
    """A model and its fallbacks."""

    targets: Sequence[Target]
    retry: Retry = Retry()

    @classmethod
    def build(
        cls,
        model: str | None = None,
        provider: Provider | None = None,
        api_key: ApiKey | None = None,
        base_url: str | None = None,
    ) -> Self:
        target = primary_target(model, provider, api_key, base_url)
        if target.model is None and not target.catalog:
            raise ConfigError("This provider has no catalog to choose from. Give it model=.")
        return cls([target])

    @property
    def secrets(self) -> list[str]:
        return [key for target in self.targets for key in getattr(target.provider, "secrets", ())]

    async def ask(self, instructions: str, text: str, output: Schema | None = None) -> ModelReply:
        """One small job outside any run, for the cheapest model."""
        messages = [Message("user", text)]
        asked = ChainRequest(
            lambda model: ModelRequest(model, instructions, messages, output=output), "simple"
        )
        return (await self.complete(asked)).reply

    async def complete(self, asked: ChainRequest) -> Replied:
        attempts = _Attempts(self, asked)
        while True:
            with attempts.begin() as trace:
                try:
                    return attempts.succeeded(await attempts.complete(), trace)
                except Exception as cause:
                    attempts.failed(cause, trace)
            if (delay := attempts.move_on()) is not None:
                await asyncio.sleep(delay)

    async def stream(self, asked: ChainRequest) -> AsyncGenerator[str | Restart | Replied, None]:
        """Yield text as it comes, a `Restart` before each further attempt, and last the reply."""
        attempts = _Attempts(self, asked)
        while True:
            provider, reply = attempts.target.provider, None
            with attempts.begin() as trace:
                try:
                    if hasattr(provider, "stream"):
                        items = provider.stream(asked.request(attempts.model))
                        try:
                            async for item in items:
                                if isinstance(item, str):
                                    yield item
                                else:
                                    reply = item
                        finally:
                            if hasattr(items, "aclose"):
                                await items.aclose()
                    else:
                        reply = await attempts.complete()
                    replied = attempts.succeeded(reply, trace)
                    break
                except Exception as cause:
                    attempts.failed(cause, trace)
            delay = attempts.move_on()
            yield Restart(attempts.error.kind)
            if delay is not None:
                await asyncio.sleep(delay)
        yield replied


class _Attempts:
    """Which model gets the next attempt at one reply, and after how long. Failing ones go last.

    Attributes:
        error: Why the last attempt failed.
    """

    error: ModelError

    def __init__(self, chain: FallbackChain, asked: ChainRequest) -> None:
        self._chain, self._asked = chain, asked
        self._untried = list(chain.targets)
        self._passed_over: list[Target] = []
        self._given_up: dict[Target, ModelError] = {}
        self._choose_target()

    def begin(self) -> AbstractContextManager[Trace]:
        self._number += 1
        data = self.target.describe(self.model)
        data["attempt"] = self._number
        if self.target is not self._chain.targets[0]:
            data["fallback"] = True
        return self._asked.trace(data)

    def complete(self) -> Awaitable[ModelReply]:
        request, stand_in = self._asked.request(self.model), intercept.get()
        if stand_in:
            return stand_in(self.target, request)
        return self.target.provider.complete(request)

    def succeeded(self, reply: ModelReply | None, trace: Trace) -> Replied:
        if reply is None:
            raise ModelError("The stream ended without a reply.", kind="connection")
        usage, charge = reply.usage, self.target.charge(self.model, reply)
        trace.data.update(
            finish=reply.finish,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            response_id=reply.id,
            response_model=reply.model,
        )
        if reply.notes:
            trace.data["notes"] = list(reply.notes)
        if charge.pricing:
            trace.data.update(charge.pricing)
        self._breaker.succeeded()
        self._asked.failed += self._given_up
        return Replied(reply, charge)

    def failed(self, cause: Exception, trace: Trace) -> None:
        self.error = _as_model_error(cause, self.model, self._asked.scrub)
        trace.error, trace.data["error_kind"] = str(self.error), self.error.kind

    def move_on(self) -> float | None:
        """The wait before this model is tried again, or `None` if another has taken its place.

        Raises:
            ModelError: No model is left.
        """
        retry, has_fallback = self._chain.retry, bool(self._untried or self._passed_over)
        probing = has_fallback and self._breaker.tripped
        self._breaker.failed(self.error, retry.cooldown)
        delay = None if probing else delay_after(self.error, self._number, retry, has_fallback)
        if delay is None:
            self._given_up[self.target] = self.error
            if not has_fallback:
                causes = list(self._given_up.values())
                raise causes[0] if len(causes) == 1 else _all_failed(causes)
            self._choose_target()
        return delay

    def _choose_target(self) -> None:
        while True:
            last_resort = not self._untried
            self.target = target = (self._untried or self._passed_over).pop(0)
            self.model, self._number = target.model_for(self._asked.tier), 0
            self._breaker = target.breaker_for(self.model)
            if last_resort or (
                target not in self._asked.failed
                and self._breaker.admits(self._chain.retry.cooldown)
            ):
                return
            self._passed_over.append(target)


def _as_model_error(cause: Exception, model: str, scrub: Callable[[str], str]) -> ModelError:
    """A fresh error with no chain, since the original's text or frames may hold a key."""
    if isinstance(cause, ModelError):
        return ModelError(
            scrub(f"{model}: {cause}"),
            kind=cause.kind,
            status=cause.status,
            retry_after=cause.retry_after,
            retryable=cause.retryable,
        )
    if isinstance(cause, ShirubeError):
        raise cause
    message = scrub(f"{model}: the provider raised {type(cause).__name__}: {cause}")
    if isinstance(cause, ConnectionError | TimeoutError):
        return ModelError(message, kind="connection")
    return ModelError(message, kind="bad_response", retryable=False)


def _all_failed(causes: list[ModelError]) -> ModelError:
    listed = "".join(f"\n- {cause}" for cause in causes)
    return ModelError(
        f"All {len(causes)} models failed:{listed}",
        kind=causes[-1].kind,
        status=causes[-1].status,
        retryable=any(cause.retryable for cause in causes),
        causes=causes,
    )
