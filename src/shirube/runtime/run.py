"""One run's working state. Nothing here outlives the run: what must is in the history."""

import asyncio
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from shirube._secrets import strip_secrets
from shirube.approvals import ApprovalRequest
from shirube.context import RunContext
from shirube.events import ApprovalRequested, Event, GuardrailTriggered
from shirube.guardrails.runner import GuardrailRunner
from shirube.messages import Content, Message, Role, ToolCall
from shirube.model.cost import UsageTotals
from shirube.model.output import Output
from shirube.model.targets import Target
from shirube.runtime.conversation import Conversation
from shirube.runtime.deadline import Deadline
from shirube.runtime.spec import AgentSpec, RunRequest
from shirube.runtime.toolsets import Equipment
from shirube.traces import Verdict
from shirube.tracing.recorder import Recorder


class Ending(NamedTuple):
    """How a run answered. `parsed` is an exception if there is no typed value to give."""

    shown: str
    masked: str
    parsed: Any = None


class Run:
    deadline: Deadline  # Set by the driver.
    screen: GuardrailRunner  # Set by `start_screening`, as the first step.
    opening: Message  # The message with which this run's exchange begins.

    def __init__(self, spec: AgentSpec, request: RunRequest, parent: "Run | None" = None) -> None:
        self.entry = self.agent = spec
        self.request, self.parent = request, parent
        self.id = request.run_id or f"run_{os.urandom(12).hex()}"
        self.started_at = time.time()
        self.conversation = Conversation(spec, request, self.id, private=parent is not None)
        self.context = RunContext(
            request.user_id,
            self.conversation.named_id,
            self.id,
            request.metadata or {},
            request.deps,
            spec.features,
        )
        self.recorder = Recorder(spec.tracing, self.conversation.named_id)
        self.span = self.recorder.span("run", {"agent": spec.name})

        # What has happened so far.
        self.prompt: Content = ""
        self.events: list[Event] = []
        self.verdicts: list[Verdict] = []
        self.bill: UsageTotals = UsageTotals()
        self.turns = 0
        self.model: str | None = None
        self.complexity: str | None = None
        self.path = [spec.name]
        self.deferred: list[ApprovalRequest] = []
        self.setups: list[dict[str, Any]] = []  # Each distinct way in which the model was set up.
        self.ending: Ending | None = None
        self.replayed = False  # It had finished before, and is only being reported again.

        # What the next step needs to know.
        self.instructions: str | None = None
        self.equipment = Equipment({}, ())
        self.recalled: Message | None = None
        self.rewritten_prompt: Message | None = None  # By a specialist's input rails.
        self.calls: Sequence[ToolCall] = ()  # Asked for and not yet run, before masking.
        self.calls_cut_off = False
        self.unstarted: set[str] = set()
        self.tasks: list[asyncio.Task[None]] = []
        self.awaited_tools: set[str] = set()  # Those of which this conversation deferred a call.
        self.pending: dict[tuple[str | None, ...], dict[str, ApprovalRequest]] = {}
        self.approver_free: asyncio.Lock | None = None
        self.failed_targets: list[Target] = []
        self.charges_saved = 0
        self.slips = self.repairs = 0
        self.shortened = False
        self.doubts: set[str] = set()
        self.tainted_by_consulting: dict[str, bool] = {}  # By tool: what `as_tool` runs have read.
        self.tainted: bool = parent.tainted if parent else False

    @property
    def output(self) -> Output | None:
        """The entry agent's type is the one that the caller was promised."""
        return self.entry.output or self.agent.output

    @property
    def carrying_out_ruling(self) -> bool:
        """The call that was ruled on comes before any of the model's."""
        return self.request.ruling is not None and self.turns == 0

    async def start_screening(self) -> None:
        if self.parent:
            placeholders = self.parent.screen.placeholders
        else:
            placeholders = await self.conversation.unlock()
        # Not a method: in a cycle with its screen, a run would outlive its use.
        report = partial(_report, self.verdicts, self.events, self.recorder)
        self.screen = GuardrailRunner(self.entry.rails, self.context, placeholders, report)

    async def look_up(self) -> None:
        await (self.parent or self.conversation).look_up()

    def scrub(self, text: str) -> str:
        return self.screen.scrub(text) if hasattr(self, "screen") else strip_secrets(text)

    def switch_to(self, agent: AgentSpec) -> None:
        self.agent, self.instructions = agent, None
        self.path.append(agent.name)
        features = {**self.context.features, **agent.features}
        self.context = self.screen.context = replace(self.context, features=features)

    def say(
        self,
        role: Role,
        content: Content,
        extra: dict[str, Any] | None = None,
        calls: tuple[ToolCall, ...] = (),
        answering: ToolCall | None = None,
    ) -> Message:
        """Add a message to the conversation. Its text must already be masked."""
        name, call_id = (answering.name, answering.id) if answering else (None, None)
        now = datetime.now(UTC)
        message = Message(role, content, name, now, calls, call_id, self.agent.name, self.id, extra)
        self.conversation.add(message)
        return message

    def announce_deferred(self) -> None:
        """Only once the session is free, so that whoever hears of one can decide it at once."""
        self.events += [ApprovalRequested(request, deferred=True) for request in self.deferred]


def _report(
    verdicts: list[Verdict], events: list[Event], recorder: Recorder, verdict: Verdict
) -> None:
    verdicts.append(verdict)
    if verdict.action != "allow":
        name, stage, action = verdict.name, verdict.stage, verdict.action
        events.append(GuardrailTriggered(name, stage, action, verdict.reason))
        details = {"action": action, "reason": verdict.reason, "tool": verdict.tool}
        recorder.note("guardrail", {"name": name, "stage": stage, **details})
