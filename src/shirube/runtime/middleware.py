"""Puts middleware in order, and joins its `wrap_` methods into one handler."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from shirube.context import RunContext
from shirube.errors import ConfigError
from shirube.middleware.types import ModelCall

CallT = TypeVar("CallT")
T = TypeVar("T")
Methods = tuple[Callable[..., Any], ...]


class Chain(NamedTuple):
    """Each method of every middleware that has it, the outermost first."""

    prepare: Methods = ()
    wrap_model: Methods = ()
    wrap_tool: Methods = ()
    after_run: Methods = ()
    admit: Methods = ()  # Asked before a conversation accepts a message.

    def around(self, inner: "Chain") -> "Chain":
        """This chain, and `inner` inside it. Middleware that is in both applies once."""
        if inner == NO_MIDDLEWARE or self == NO_MIDDLEWARE:
            return inner if self == NO_MIDDLEWARE else self
        pairs = zip(self, inner, strict=True)
        return Chain(*(ours + tuple(m for m in theirs if m not in ours) for ours, theirs in pairs))

    @property
    def wrappers(self) -> "Chain":
        """The part that also applies to an agent that is consulted as a tool."""
        return Chain(wrap_model=self.wrap_model, wrap_tool=self.wrap_tool)


NO_MIDDLEWARE = Chain()


def collect(middleware: Iterable[object]) -> Chain:
    """Raises `ConfigError` for anything that is not middleware."""
    found: dict[str, Methods] = {}
    for each in middleware:
        if isinstance(each, type):
            raise ConfigError(f"middleware= takes instances: write {each.__name__}().")
        methods = {n: m for n in Chain._fields if callable(m := getattr(each, n, None))}
        if not methods:
            raise ConfigError(
                f"{each!r} is not middleware. Give it one of: {', '.join(Chain._fields)}."
            )
        for name, method in methods.items():
            if name.startswith("wrap_") and not inspect.iscoroutinefunction(method):
                raise ConfigError(
                    f"{type(each).__name__}.{name} must be `async def`, since it awaits next()."
                )
            found[name] = (*found.get(name, ()), method)
    return Chain(**found) if found else NO_MIDDLEWARE


async def prepare(methods: Methods, ctx: RunContext, call: ModelCall) -> ModelCall:
    for method in methods:
        given = method(ctx, call)
        if type(given) is not ModelCall and inspect.isawaitable(given):
            given = await given
        if not isinstance(given, ModelCall):
            name = getattr(method, "__qualname__", "prepare")
            raise ConfigError(
                f"{name} must return a ModelCall, not {type(given).__name__}. "
                "Return `call`, or call.replace(...)."
            )
        call = given
    return call


def wrap(
    methods: Sequence[Callable[..., Awaitable[T]]],
    ctx: RunContext,
    innermost: Callable[[CallT], Awaitable[T]],
) -> Callable[[CallT], Awaitable[T]]:
    handler = innermost
    for method in reversed(methods):
        handler = partial(_enter, method, ctx, handler)
    return handler


def _enter(method: Callable[..., T], ctx: RunContext, next: object, call: object) -> T:
    return method(ctx, call, next)
