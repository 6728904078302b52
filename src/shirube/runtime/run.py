"""The parts of one run, wired together. Each part owns its data, and none is ever swapped."""

import os
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from shirube._deadline import Deadline
from shirube.context import RunContext
from shirube.events import GuardrailTriggered, TextStreamed
from shirube.guardrails.placeholders import Placeholders
from shirube.guardrails.runner import GuardrailRunner
from shirube.history import tokens
from shirube.messages import Content, Message, Role, ToolCall
from shirube.middleware.types import Annotator, ModelCall
from shirube.model.chain import ChainRequest, FallbackChain
from shirube.model.cost import price
from shirube.model.targets import fallback_target
from shirube.providers import ModelReply, ModelRequest, Provider
from shirube.runtime.control import Control
from shirube.runtime.middleware import Chain
from shirube.runtime.outlet import Outlet
from shirube.runtime.sent import SentRequests
from shirube.runtime.session_log import log_for
from shirube.runtime.spec import AgentSpec, RunRequest
from shirube.runtime.state import RunState
from shirube.store import Store
from shirube.traces import Trace, Verdict
from shirube.tracing.recorder import Recorder
from shirube.usage import Usage

if TYPE_CHECKING:
    from shirube.model.output import Output

# Until the vault is open, only an error's text can need masking, and its values are never kept.
_INTERIM_KEY = os.urandom(32)
_ENDED: RunContext = RunContext()


class Run:
    """One run's parts. It is also `ctx.run`, whose public side `CurrentRun` describes.

    Attributes:
        entry: The agent that the run began with.
        parent: The run that is consulting this one's agent as a tool.
        state: What the run has come to.
        log: Its session.
        guard: Its guardrails, which hold the current `RunContext`.
        control: What others in its conversation have done to it.
        outlet: Where its events leave.
        sent: What each model call was sent, for the record.
        clean_ups: What an interrupted step has left to do.
    """

    def __init__(self, entry: AgentSpec, request: RunRequest, parent: "Run | None" = None) -> None:
        self.entry, self.request, self.parent = entry, request, parent
        self.id = request.run_id or f"run_{os.urandom(12).hex()}"
        self.started_at = time.time()
        self.state = RunState(self.id, entry)
        self.log = log = log_for(entry, request, self.id, self.state, nested=parent is not None)
        self.root: Run | None = parent and (parent.root or parent)
        self.control = request.control or Control()
        self.deadline = Deadline(entry.timeout, request.abort_signal)
        tracing = entry.tracing
        observers = (request.on_event, tracing.on_event if tracing.enabled else None)
        self.outlet = Outlet([*filter(None, observers)], self.deadline)
        self.recorder = Recorder(tracing, log.named_id)
        self.span = self.recorder.span("run", {"agent": entry.name})
        self.sent: SentRequests = parent.sent if parent else SentRequests()
        self.verdicts: list[Verdict] = []
        self.scratch: dict[Any, Any] = {}
        self.annotators: tuple[Annotator, ...] = ()
        self.clean_ups: list[Callable[[], Awaitable[None]]] = []
        context: RunContext = RunContext(
            user_id=request.user_id,
            session_id=log.named_id,
            run_id=self.id,
            metadata=request.metadata or {},
            deps=request.deps,
            features=entry.features,
            state=parent.context.state if parent else log.values,
            agent_name=entry.name,
            run=self,
        )
        self.guard: GuardrailRunner = GuardrailRunner(
            entry.rails.consulted_by(parent.guard.rails) if parent else entry.rails,
            context,
            parent.guard.placeholders if parent else Placeholders(_INTERIM_KEY, log.owner),
            partial(_report, self.verdicts, self.outlet, self.recorder),
            (self.root or self).log.look_up,
        )

    @property
    def context(self) -> RunContext:
        return self.guard.context

    @property
    def output(self) -> "Output | None":
        """The entry agent's type is the one that the caller was promised."""
        return self.entry.output or self.state.agent.output

    @property
    def wants_json(self) -> bool:
        """With a request pending, the model tells the user so in plain words."""
        return self.output is not None and not self.state.deferred

    @property
    def middleware(self) -> Chain:
        """A caller's wrappers, then the entry agent's middleware, then the active specialist's."""
        chain, agent = self.entry.middleware, self.state.agent
        if self.parent:
            chain = self.parent.middleware.wrappers.around(chain)
        return chain if agent is self.entry else chain.around(agent.middleware)

    @property
    def tainted(self) -> bool:
        """A stranger's text steers the model for as long as it is sent, not only in its own run."""
        return self.state.history.has("untrusted") or bool(self.parent and self.parent.tainted)

    async def unlock(self) -> None:
        """Give the guardrails the vault's key. This comes before any text is checked."""
        if not self.parent:
            self.guard.placeholders = await self.log.unlock()

    def say(
        self,
        role: Role,
        content: Content,
        marks: dict[str, Any] | None = None,
        *,
        calls: tuple[ToolCall, ...] = (),
        answering: ToolCall | None = None,
    ) -> Message:
        """Add a message to the conversation. Its text must already be masked."""
        message = Message(
            role,
            content,
            name=answering.name if answering else None,
            created_at=datetime.now(UTC),
            tool_calls=calls,
            tool_call_id=answering.id if answering else None,
            agent=self.state.agent.name,
            run_id=self.id,
            extra=marks or None,
        )
        if public := self.guard.marks_for(message):
            message = replace(message, extra={**(marks or {}), **public})
        self.log.append(message)
        return message

    async def commit(self) -> None:
        if self.log.durable:
            # A `ctx.state` that is not JSON is skipped here, and fails the run at its end.
            self.log.save_values(self.guard)
            await self.log.commit()

    def drain(self) -> Awaitable[None]:
        return self.outlet.drain(self.guard.scrub)

    def absorb(self, consulted: "Run", marks: dict[str, Any]) -> None:
        """Count the cost, verdicts and traces of an agent that was consulted as this run's."""
        self.state.absorb(consulted.state, marks)
        self.verdicts += consulted.verdicts
        self.recorder.absorb(consulted.recorder)

    def recall_again(self) -> None:
        """Make the next model call look up memory and the graph anew."""
        self.scratch.pop(self.entry.recall, None)

    def on_clean_up(self, work: Callable[[], Awaitable[None]]) -> None:
        self.clean_ups.append(work)

    def release(self) -> None:
        """Break the reference cycle through `ctx.run`, so that the run is freed at once."""
        self.guard.use_context(_ENDED)
        self.clean_ups.clear()

    # The rest is `CurrentRun`.

    @property
    def prompt(self) -> str:
        prompt, said = self.state.prompt, self.state.said
        if len(said) > 1:
            return "\n".join(self.state.rewritten.get(id(each), each).text for each in said)
        return prompt if isinstance(prompt, str) else Message("user", prompt).text

    @property
    def store(self) -> Store:
        return self.entry.store

    @property
    def nested(self) -> bool:
        return self.parent is not None

    @property
    def turns(self) -> int:
        return self.state.turns

    @property
    def cost_usd(self) -> float | None:
        return self.state.cost_usd()

    @property
    def time_left(self) -> float:
        return self.deadline.remaining

    @property
    def window_start(self) -> int:
        return self.log.window.start

    @property
    def history_budget(self) -> int:
        return self.entry.max_history_tokens

    @property
    def caller(self) -> RunContext | None:
        return self.parent.context if self.parent else None

    @property
    def unsettled(self) -> set[str]:
        return {*self.state.history.open_requests, *self.state.history.in_doubt}

    def estimate_cost(self, call: ModelCall) -> float:
        latest = takewhile(lambda it: type(it) is TextStreamed, reversed(self.outlet.events))
        written = Message("assistant", "".join(it.data["delta"] for it in latest))
        context = (Message("user", block.text) for block in call.context)
        read = (Message("system", call.instructions), *context, *call.messages)
        usage = Usage(input_tokens=sum(map(tokens, read)), output_tokens=tokens(written))
        charge = self.state.agent.models.targets[0].charge(call.model)
        return price(charge._replace(usage=usage)) or 0.0

    def move_window(self, first: Message) -> None:
        self.log.move_window(first)

    async def history(self, start: int = 0, end: int | None = None) -> list[Message]:
        return self.guard.history(await self.log.read(start, end))

    async def ask(
        self, instructions: str, text: str, *, model: str | Provider | None = None
    ) -> ModelReply:
        models = self.state.agent.models
        if model is not None:
            models = FallbackChain([fallback_target(model, models.targets[0])], models.retry)
        instructions, messages = self.mask(instructions), [Message("user", self.mask(text))]
        asked = ChainRequest(
            lambda name: ModelRequest(name, instructions, messages),
            "simple",
            trace=lambda data: self.recorder.span("model.call", data | {"purpose": "middleware"}),
            scrub=self.guard.scrub,
        )
        replied = await models.complete(asked)
        self.state.pay(replied.charge)
        return replied.reply

    def trace(self, name: str, **data: Any) -> AbstractContextManager[Trace]:
        return self.recorder.span(name, data)

    def annotate(self, marks: Annotator) -> None:
        self.annotators += (marks,)

    async def allow_public(self, text: str) -> None:
        self.guard.allow_public(text)
        await self.guard.look_up()

    def mask(self, text: str) -> str:
        return self.guard.scrub(text)


def _report(verdicts: list[Verdict], outlet: Outlet, recorder: Recorder, verdict: Verdict) -> None:
    """A function, because a bound method would make a reference cycle with the guardrails."""
    verdicts.append(verdict)
    if verdict.action != "allow":
        name, stage, action = verdict.name, verdict.stage, verdict.action
        outlet.add(GuardrailTriggered(name, stage, action, verdict.reason))
        details = {"action": action, "reason": verdict.reason, "tool": verdict.tool}
        if verdict.rule or verdict.option:
            details |= {"rule": verdict.rule, "option": verdict.option}
        recorder.note("guardrail", {"name": name, "stage": stage, **details})
