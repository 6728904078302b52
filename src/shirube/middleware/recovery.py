"""Keeps a session going when the vendor refuses something in its history.

A history only grows, so one corrupt file, refused prompt or overflow would fail every later turn.
Once every model has failed, this tries again without the likely cause. The session keeps it all.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from shirube.context import RunContext
from shirube.errors import ModelError
from shirube.history import file_count, last_exchange, mark, total_tokens
from shirube.messages import Message
from shirube.middleware.types import ModelCall, ModelHandler
from shirube.middleware.window import fit
from shirube.providers import ModelReply

REFUSED_KEY = "shirube.refused"  # In `ctx.state`: the runs whose last request was refused.
_MOST_REMEMBERED = 20
_LONG_HISTORY_TOKENS = 1000
_NO_FILE = "[A file was attached here, but it could not be read.]"
_REFUSED = "[This message was left out, because the model's vendor refused it.]"

# Given the messages before the current exchange, returns what to send in their place.
Remedy = Callable[[Sequence[Message]], list[Message]]


class Recovery:
    """The innermost `wrap_model`. A remedy is tried once, and lasts for the rest of the run."""

    async def wrap_model(self, ctx: RunContext, call: ModelCall, next: ModelHandler) -> ModelReply:
        if refused := ctx.state.get(REFUSED_KEY):
            call = _changed(call, lambda earlier: _without_unanswered(earlier, refused))
        applied: list[Remedy] = ctx.run.scratch.get(self, [])
        for remedy in applied:
            call = _changed(call, remedy)
        while True:
            try:
                reply = await next(call)
            except ModelError as error:
                if (retry := self._retry(ctx, call, error)) is None:
                    if not ctx.run.nested:
                        _spare_later_runs(ctx, call, error)
                    raise
                call = retry
            else:
                # Later runs start from the shorter history only once a call with it has succeeded.
                applied = ctx.run.scratch.get(self, [])
                if applied and (_quarter in applied or applied[-1] is _quarter_if_long):
                    _move_window(ctx, call)
                return reply

    def _retry(self, ctx: RunContext, call: ModelCall, error: ModelError) -> ModelCall | None:
        applied: list[Remedy] = ctx.run.scratch.setdefault(self, [])
        kinds = _kinds(error)
        for kind, remedy, reason in _REMEDIES:
            if kind in kinds and remedy not in applied:
                retry = _changed(call, remedy)
                if left_out := len({*map(id, call.messages)} - {*map(id, retry.messages)}):
                    applied.append(remedy)
                    with ctx.run.trace("history.trim", dropped=left_out, reason=reason):
                        return retry
        return None


def _kinds(error: ModelError) -> set[str]:
    return {cause.kind for cause in error.causes} or {error.kind}


def _spare_later_runs(ctx: RunContext, call: ModelCall, error: ModelError) -> None:
    """No remedy has mended `error`. Keep its likely cause from failing the next run too."""
    at = last_exchange(call.messages)
    earlier, own = call.messages[:at], call.messages[at:]
    overflow = "context_overflow" in _kinds(error)
    if error.kind == "refusal" or (overflow and total_tokens(own) > total_tokens(earlier)):
        known = [id for id in ctx.state.get(REFUSED_KEY) or () if id != ctx.run_id]
        ctx.state[REFUSED_KEY] = [*known, ctx.run_id][-_MOST_REMEMBERED:]
    elif overflow and at - 1 in _unanswered(earlier):
        # The run before failed too, so even a quarter of the history is too much for this model.
        _move_window(ctx, call)


def _changed(call: ModelCall, remedy: Remedy) -> ModelCall:
    at = last_exchange(call.messages)
    return replace(call, messages=(*remedy(call.messages[:at]), *call.messages[at:]))


def _move_window(ctx: RunContext, call: ModelCall) -> None:
    """Start later runs where this call starts, or each would overflow by more than the last."""
    stored = (message for message in call.messages if message.role == "user" and message.created_at)
    if first := next(stored, None):
        ctx.run.move_window(first)


def _quarter(earlier: Sequence[Message]) -> list[Message]:
    return fit(earlier, total_tokens(earlier) // 4)[1]


def _quarter_if_long(earlier: Sequence[Message]) -> list[Message]:
    """A request that is refused in words that we do not know may have been too long."""
    return _quarter(earlier) if total_tokens(earlier) > _LONG_HISTORY_TOKENS else list(earlier)


def _without_suspect_files(earlier: Sequence[Message]) -> list[Message]:
    """Without the files that got no reply, if there are any, or else without all."""
    files = [at for at, message in enumerate(earlier) if message.run_id and file_count(message)]
    unanswered = _unanswered(earlier)
    view = list(earlier)
    for at in [at for at in files if at in unanswered] or files:
        view[at] = replace(view[at], content=f"{view[at].text}\n{_NO_FILE}".strip())
    return view


def _without_unanswered(
    earlier: Sequence[Message], run_ids: Sequence[str] | None = None
) -> list[Message]:
    view = list(earlier)
    for at in _unanswered(earlier):
        if (run_ids is None or view[at].run_id in run_ids) and view[at].content != _REFUSED:
            view[at] = replace(view[at], content=_stand_in(view[at]))
    return view


def _stand_in(message: Message) -> str:
    """The model must still know whether a tool ran, or it might call it again."""
    if message.role != "tool":
        return _REFUSED
    return f"{_REFUSED} The call's status was: {mark(message, 'status') or 'ok'}."


def _unanswered(messages: Sequence[Message]) -> set[int]:
    """Where runs that failed left a prompt or results to which no model replied."""
    last_reply = {m.run_id: at for at, m in enumerate(messages) if m.role == "assistant"}
    return {
        at
        for at, message in enumerate(messages)
        if message.run_id
        and at > last_reply.get(message.run_id, -1)
        and not (mark(message, "notice") or message.text.startswith(_REFUSED))
    }


_REMEDIES: list[tuple[str, Remedy, str]] = [
    ("context_overflow", _quarter, "overflow"),
    ("bad_request", _without_suspect_files, "refused files"),
    ("bad_request", _quarter_if_long, "unknown error"),
    ("bad_request", _without_unanswered, "refused message"),
    ("refusal", _without_unanswered, "refused message"),
]
