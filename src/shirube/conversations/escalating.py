"""Asking for a person, which the model or the app can do."""

from collections.abc import Collection
from dataclasses import replace

from shirube._observers import notify
from shirube._secrets import strip_secrets
from shirube.context import RunContext
from shirube.conversations.stored import Stored
from shirube.conversations.viewer import Viewer
from shirube.errors import ConfigError
from shirube.events import EscalationRequested
from shirube.middleware.types import ModelCall
from shirube.runtime.run import Run
from shirube.store import edits
from shirube.store.feed import Head
from shirube.tools import tool

_LONGEST_REASON = 4000


async def escalate(stored: Stored, reason: str) -> Head:
    head, event = await _request(stored, reason)
    tracing = stored.spec.tracing
    if event and tracing.enabled and tracing.on_event:
        await notify([tracing.on_event], strip_secrets, event)
    return head


async def _request(stored: Stored, reason: str) -> tuple[Head, EscalationRequested | None]:
    """There is no event if a person had been asked for already."""
    viewer, timeout = Viewer(stored), stored.spec.escalation_timeout
    masked = await viewer.mask(reason, own=False)
    head, changed = await stored.edit(
        lambda head: edits.escalate(head, masked, timeout), values=viewer.take_values()
    )
    return head, EscalationRequested(stored.user_id, stored.session_id, masked) if changed else None


# It changes nothing outside the conversation, and must never wait for approval.
@tool(read_only=True, sequential=True, reveal_pii=False)
async def transfer_to_human(ctx: RunContext, reason: str) -> str:
    """Hand the conversation to a member of staff. You can say and do nothing after this.

    Use it when the user asks for a person, or needs something that you cannot do.

    Args:
        reason: For staff: what the user needs, and what has been done so far.
    """
    run = ctx.run
    assert isinstance(run, Run) and ctx.session_id
    await run.log.check_lease()  # An escalation must not bring an erased conversation back.
    stored = Stored(run.entry, ctx.user_id, ctx.session_id)
    _, event = await _request(stored, reason[:_LONGEST_REASON])
    if event:
        run.outlet.add(event)
    return "A member of staff has been asked to join."


transfer_to_human = replace(transfer_to_human, _built_in=True)


def check_names(agent: str, tools: Collection[str]) -> None:
    if transfer_to_human.name in tools:
        raise ConfigError(
            f"escalation=True adds a tool named {transfer_to_human.name!r}, and {agent!r} already "
            "has one. Rename it with tool(name=...)."
        )


class Escalation:
    """The middleware behind `escalation=True`. With no session, a person has nothing to join."""

    _tool_names = (transfer_to_human.name,)
    _tool = transfer_to_human  # For `shirube check`.

    def prepare(self, ctx: RunContext, call: ModelCall) -> ModelCall:
        run = ctx.run
        if not (isinstance(run, Run) and run.control.has_conversation):
            return call
        check_names(ctx.agent_name, [each.name for each in call.tools])
        return call.replace(tools=[*call.tools, transfer_to_human])


ESCALATION = Escalation()  # One for all agents, so that it applies once after a handoff.
