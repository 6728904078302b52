"""One reply from a chain of models. Only the model call is ever repeated, never a tool."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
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
    stream: bool = False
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
        *_, replied = [item async for item in self.call(asked)]
        assert isinstance(replied, Replied)
        return replied

    async def call(self, asked: ChainRequest) -> AsyncGenerator[str | Restart | Replied, None]:
        """Yield text as it comes, a `Restart` before each further attempt, and last the reply."""
        causes: list[ModelError] = []
        failed: list[Target] = []
        for target, model, has_fallback in self._in_order(asked):
            breaker, attempt = target.breaker_for(model), 0
            while True:
                attempt += 1
                data = target.describe(model) | {"attempt": attempt}
                if target is not self.targets[0]:
                    data["fallback"] = True
                replied = None
                with asked.trace(data) as trace:
                    try:
                        if asked.stream and hasattr(target.provider, "stream"):
                            reply, items = None, target.provider.stream(asked.request(model))
                            try:
                                async for item in items:
                                    if isinstance(item, str):
                                        yield item
                                    else:
                                        reply = item
                            finally:
                                if hasattr(items, "aclose"):
                                    await items.aclose()
                        elif complete := intercept.get():
                            reply = await complete(target, asked.request(model))
                        else:
                            reply = await target.provider.complete(asked.request(model))
                        replied = _accept(reply, target, model, trace)
                    except Exception as cause:
                        error = _as_model_error(cause, model, asked.scrub)
                        trace.error, data["error_kind"] = str(error), error.kind
                if replied:
                    breaker.succeeded()
                    asked.failed += failed
                    yield replied
                    return

                probing = has_fallback and breaker.tripped
                breaker.failed(error, self.retry.cooldown)
                delay = None if probing else delay_after(error, attempt, self.retry, has_fallback)
                if delay is not None or has_fallback:
                    yield Restart(error.kind)
                if delay is None:
                    break
                await asyncio.sleep(delay)
            causes.append(error)
            failed.append(target)
        raise causes[0] if len(causes) == 1 else _all_failed(causes)

    def _in_order(self, asked: ChainRequest) -> Iterator[tuple[Target, str, bool]]:
        """Each target with its model, and whether another is left. Failing ones go last."""
        left, passed_over = len(self.targets), []
        for target in self.targets:
            model = target.model_for(asked.tier)
            if target in asked.failed or not target.breaker_for(model).admits(self.retry.cooldown):
                passed_over.append((target, model))
            else:
                left -= 1
                yield target, model, left > 0
        for target, model in passed_over:
            left -= 1
            yield target, model, left > 0


def _accept(reply: ModelReply | None, target: Target, model: str, trace: Trace) -> Replied:
    if reply is None:
        raise ModelError("The stream ended without a reply.", kind="connection")
    usage = reply.usage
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
    charge = target.charge(model, reply)
    trace.data.update(charge.pricing or ())
    return Replied(reply, charge)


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
