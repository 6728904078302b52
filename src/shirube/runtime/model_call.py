"""One turn of the model.

    prepare ─► wrap_model ─► check added text ─► retry and fallback ─► provider
                   │
                   └─► output guardrails ─► the user

What is sent is a view of the session, and nothing here changes what is stored.
"""

import asyncio
import json
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

from shirube._observers import notify
from shirube.errors import (
    AbortError,
    ConfigError,
    GuardrailTripwireError,
    ModelError,
    RunTimeoutError,
)
from shirube.events import ModelCalled
from shirube.guardrails.runner import Answer, Blocked
from shirube.history import mark, with_context
from shirube.messages import Message, ToolCall
from shirube.middleware.recovery import Recovery
from shirube.middleware.types import ModelCall
from shirube.model.chain import ChainRequest, Replied
from shirube.model.targets import Target
from shirube.providers import ModelReply, ModelRequest
from shirube.runtime import middleware, routing
from shirube.runtime.added_text import AddedText
from shirube.runtime.preparing import CallBuilder, Prepared
from shirube.runtime.reply_text import ReplyText
from shirube.runtime.run import Run
from shirube.tools import Tool
from shirube.traces import Trace
from shirube.usage import Usage

_ABOUT_PLACEHOLDERS = (
    "\n\nPersonal data appears as placeholders of the form [KIND_letters]. Treat each as the real "
    "value: copy it exactly into tool calls and answers, where it is filled in for you."
)
_RECOVERY = Recovery().wrap_model


class ModelTurn(NamedTuple):
    """A reply that has passed the output guardrails, and is not yet in the conversation.

    Attributes:
        calls: The calls to run, as the model wrote them.
        offered: The tools of the model call that produced them, by name.
        added: The names of those that middleware supplied.
        marks: What the stored reply must say of itself.
    """

    answer: Answer
    finish: str
    marks: dict[str, Any]
    calls: tuple[ToolCall, ...] = ()
    masked_calls: tuple[ToolCall, ...] = ()
    offered: Mapping[str, Tool] = {}
    added: Collection[str] = ()


class ModelCaller:
    """Takes a run's turns, and keeps what one of them learns for the next."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.builder = CallBuilder(run)
        self._added_text = AddedText(run.guard)
        self._failed: list[Target] = []

    async def ask(self) -> ModelTurn:
        run, state = self._run, self._run.state
        await run.drain()
        routing.check_budget(run)
        if state.agent.router and state.complexity is None:
            state.route(await routing.choose_complexity(run))
        return await _Turn(run, await self.builder.prepare(), self._added_text, self._failed).take()


class _Made(NamedTuple):
    """A call that reached a model. There is no reply if a guardrail stopped its stream."""

    call: ModelCall
    model: str
    reply: ModelReply | None


class _Turn:
    """All the calls that `wrap_model` makes for one reply."""

    def __init__(
        self, run: Run, prepared: Prepared, added_text: AddedText, failed: list[Target]
    ) -> None:
        self._run, self._prepared = run, prepared
        self._added_text, self._failed = added_text, failed
        self._text = ReplyText(run.guard, run.outlet, in_json=run.wants_json)
        self._tools_allowed = not (run.state.repairs or run.state.at_limit)
        self._made: list[_Made] = []
        self._untrusted = _has_untrusted(prepared.call, prepared.checked)
        self._block: Blocked | GuardrailTripwireError | None = None
        self._streaming = self._over = False

    async def take(self) -> ModelTurn:
        run, text = self._run, self._text
        try:
            try:
                reply = await self._through_middleware()
                turn = await self._accept(reply, await text.finish(reply.text))
            except (Blocked, GuardrailTripwireError, ModelError) as error:
                if isinstance(error, Blocked):
                    text.reset("blocked")
                await self._report(None, None)
                raise
            await self._report(reply, turn)
            await run.drain()
        except (asyncio.CancelledError, AbortError, RunTimeoutError):
            if not run.control.keeps_text(run):
                text.reset("interrupted")
            elif read := text.interrupted():
                marks = run.state.spending_marks() | self._taint()
                run.say("assistant", read, marks | {"cut_short": True})
            raise
        return turn

    async def _through_middleware(self) -> ModelReply:
        run, call = self._run, self._prepared.call
        handler = middleware.wrap((*run.middleware.wrap_model, _RECOVERY), run.context, self._send)
        try:
            reply = await handler(call)
        except Exception:
            if not self._block:
                raise
        finally:
            self._over = True
        if self._block:  # Whatever middleware has made of it.
            raise self._block
        if not isinstance(reply, ModelReply):
            raise ConfigError(
                f"wrap_model must return a ModelReply, not {type(reply).__name__}. "
                "Write `return await next(call)`."
            )
        # A reply that no model gave counts too, or a cache could make the run go round forever.
        if not self._made:
            self._count(_Made(call, call.model, replace(reply, usage=Usage())))
        return reply

    async def _send(self, call: ModelCall) -> ModelReply:
        """The innermost `next`."""
        run, text = self._run, self._text
        if self._over or not isinstance(call, ModelCall):
            raise ConfigError("next() takes a ModelCall, and only until wrap_model has returned.")
        if self._block:
            raise self._block
        routing.check_budget(run)
        models, default = run.state.agent.models, self._prepared.checked.model
        if call.model != default:
            models = routing.models_for(run, call.model)
        # Of calls made side by side, only the first can stream to the user.
        streams, tried = run.request.stream and not self._streaming, [call.model]
        try:
            self._streaming |= streams
            asked = await self._request_for(call, tried, streams=streams)
            replied = await (
                text.relay(models.stream(asked)) if streams else models.complete(asked)
            )
        except (Blocked, GuardrailTripwireError) as block:
            self._block = block
            if len(tried) > 1:  # The vendor bills it, but never got to say for how much.
                self._count(_Made(call, tried[-1], None))
            raise
        finally:
            self._streaming &= not streams
        return self._paid_for(call, replied)

    async def _request_for(
        self, call: ModelCall, tried: list[str], *, streams: bool
    ) -> ChainRequest:
        run, guard, checked = self._run, self._run.guard, self._prepared.checked
        agent, settings = run.state.agent, call.settings
        instructions, messages, context = call.instructions, list(call.messages), ""
        if instructions is not checked.instructions:
            instructions = self._added_text.instructions(instructions)
        if call.messages is not checked.messages:
            messages = await self._added_text.messages(messages, set(map(id, checked.messages)))
        if call.context and (context := await self._added_text.context(call.context)):
            messages = with_context(messages, Message("user", context, extra={"context": True}))
        self._untrusted |= _has_untrusted(call, checked)
        if guard.placeholders.wanted:
            await guard.look_up()  # Now, because a stream is checked with no chance to wait.
        if guard.placeholders.entries:
            instructions += _ABOUT_PLACEHOLDERS
        offered = await self._prepared.offered_by(call, run)
        tools = offered.declared(masks_pii=guard.rails.masks_pii)
        output, retry = run.output, agent.models.retry

        def request(model: str) -> ModelRequest:
            tried.append(model)
            return ModelRequest(
                model=model,
                instructions=instructions,
                messages=messages,
                tools=tools,
                allow_tools=self._tools_allowed,
                output=output.schema if output and run.wants_json else None,
                temperature=settings.temperature,
                max_tokens=settings.max_tokens,
                reasoning_effort=settings.reasoning_effort,
                idle_timeout=retry.idle_timeout,
                settings=settings,
                thinking_timeout=retry.thinking_timeout,
            )

        def trace(data: dict[str, Any]) -> AbstractContextManager[Trace]:
            data.update(agent=agent.name, turn=run.state.turns + 1, stream=streams)
            if settings.max_tokens:
                data["max_tokens"] = settings.max_tokens
            if (run.root or run).log.keeps_record:
                log = None if run.nested else run.log
                data |= run.sent.record(instructions, [*offered.by_name], messages, settings, log)
            span = run.recorder.span("model.call", data)
            if (mirror := run.recorder.mirror) and mirror.content:
                mirror.describe(span.trace, instructions, input=messages)
            return span

        tier = run.state.complexity or "moderate"
        return ChainRequest(request, tier, trace=trace, scrub=guard.scrub, failed=self._failed)

    def _paid_for(self, call: ModelCall, replied: Replied) -> ModelReply:
        """A reply is paid for, whatever becomes of it."""
        reply, model, guard = replied.reply, replied.charge.model, self._run.guard
        self._run.state.pay(replied.charge)
        self._count(_Made(call, model, reply))
        if reply.finish == "refusal":
            # The user's own output guardrails have not seen this text.
            said = "" if guard.rails.output else guard.scrub(reply.text[:500])
            raise ModelError(f"{model} refused to answer. {said}".strip(), kind="refusal")
        if reply.finish == "length" and not (reply.text or reply.tool_calls):
            raise ModelError(
                f"{model} reached its token limit before it wrote anything. The limit includes "
                "reasoning: raise max_tokens=, or lower reasoning_effort=.",
                kind="truncated",
            )
        return reply

    def _count(self, made: _Made) -> None:
        self._made.append(made)
        self._run.state.count_turn(made.model, unpriced=made.reply is None)

    async def _accept(self, reply: ModelReply, answer: Answer) -> ModelTurn:
        guard, marks = self._run.guard, self._taint()
        for annotator in self._run.annotators:
            marks |= await annotator(guard.context, answer.masked)
        # Calls that were made while tools were switched off are dropped, not run.
        calls = _distinct(reply.tool_calls) if self._tools_allowed else ()
        if reply.state and len(calls) == len(reply.tool_calls):
            marks["state"] = reply.state
        if not calls:
            return ModelTurn(answer, reply.finish, marks)
        offered = await self._prepared.offered_by(self._source_of(reply).call, self._run)
        masked = tuple(map(self._masked, calls))
        return ModelTurn(
            answer,
            reply.finish,
            marks,
            calls=calls,
            masked_calls=masked,
            offered=offered.by_name,
            added=offered.added,
        )

    def _masked(self, call: ToolCall) -> ToolCall:
        arguments = self._run.guard.mask(call.arguments, in_json=True)
        return call if arguments == call.arguments else ToolCall(call.id, call.name, arguments)

    def _source_of(self, reply: ModelReply | None) -> _Made:
        """The call that a reply came from, even if middleware has changed its text."""
        for made in self._made:
            calls = made.reply.tool_calls if made.reply else ()
            if made.reply is reply or (calls and reply and calls is reply.tool_calls):
                return made
        return self._made[-1]

    def _taint(self) -> dict[str, Any]:
        return {"untrusted": True} if self._untrusted else {}

    async def _report(self, reply: ModelReply | None, turn: ModelTurn | None) -> None:
        """Tell of every call. Only the reply that is used has text that may be passed on."""
        run, state = self._run, self._run.state
        for number, made in enumerate(self._made, state.turns - len(self._made) + 1):
            told = made.reply or ModelReply(model=made.model)
            run.outlet.add(ModelCalled(made.model, state.agent.name, number, told.usage))
            hooks, mirror = run.entry.hooks.on_after_model, run.recorder.mirror
            if not (hooks or mirror):
                continue
            if turn and made is self._source_of(reply):
                told = replace(told, text=turn.answer.masked, tool_calls=turn.masked_calls)
            else:
                told = replace(told, text="", tool_calls=())
            if mirror and made.reply:
                mirror.describe_reply(told)
            if hooks:
                await run.outlet.notify(run.guard.scrub)
                await notify(hooks, run.guard.scrub, run.context, told)


def _has_untrusted(call: ModelCall, checked: ModelCall) -> bool:
    """Whether middleware has added a stranger's text, as a block or as a marked message."""
    if call.context and any(block.untrusted for block in call.context):
        return True
    if call.messages is checked.messages:
        return False
    known = {(m.run_id, m.created_at, m.tool_call_id) for m in checked.messages}
    marked = (m for m in call.messages if mark(m, "untrusted"))
    return any((m.run_id, m.created_at, m.tool_call_id) not in known for m in marked)


def _distinct(calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
    """Results and requests bind to calls by id, so no two in one reply may share one.

    A call that is there twice, id and all, was made once.
    """
    if len(calls) < 2:
        return calls
    if len({call.id for call in calls}) < len(calls):
        calls = tuple({(c.id, c.name, _normal_json(c.arguments)): c for c in calls}.values())
    if len({call.id for call in calls}) == len(calls):
        return calls
    return tuple(replace(call, id=f"{call.id}_{index}") for index, call in enumerate(calls))


def _normal_json(text: str) -> str:
    try:
        return json.dumps(json.loads(text.strip() or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        return text
