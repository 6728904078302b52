"""One agent as another's tool. The caller keeps control, and answers for what the other does."""

from collections.abc import Iterator
from contextvars import ContextVar

from shirube.approvals import Approver
from shirube.context import RunContext
from shirube.errors import OutcomeUnknownError, ShirubeError
from shirube.runtime.calling import calling_run
from shirube.runtime.driver import run_to_end
from shirube.runtime.handoffs import reachable
from shirube.runtime.run import Run
from shirube.runtime.spec import AgentSpec, RunRequest
from shirube.runtime.toolsets import INHERITED
from shirube.tools.definition import Tool

# Who approves for an agent that no run has called, but an MCP client.
served_approver: ContextVar[Approver | None] = ContextVar("shirube_served_approver", default=None)


async def consult(spec: AgentSpec, tool_name: str, prompt: str, context: RunContext) -> str:
    """Run `spec` on `prompt` alone, with the caller's user, placeholders, approver and bill."""
    parent = calling_run.get(None)
    request = RunRequest(
        prompt=prompt,
        user_id=context.user_id,
        session_id=context.session_id if parent else None,
        metadata=context.metadata,
        deps=context.deps,
        approval=parent.request.approval if parent else served_approver.get(),
    )
    run = Run(spec, request, parent)
    try:
        result = await run_to_end(run)
    except ShirubeError as error:
        if _may_have_acted(run):
            raise OutcomeUnknownError(
                f"{spec.name} failed after it had used tools. {error}"
            ) from None
        raise
    finally:
        if parent:
            _hand_back(run, parent, tool_name)
    assert run.ending
    if any(not _harmless(run.equipment.tools.get(name)) for name in run.doubts):
        raise OutcomeUnknownError(
            f"a call by {spec.name} was interrupted. It said: {run.ending.masked}"
        )
    return run.ending.masked if parent else result.output


def involved(entry: AgentSpec) -> Iterator[AgentSpec]:
    """Every agent that a run can reach, by handoffs or by consulting."""
    for *_, agent in reachable(entry):
        yield agent
        for tool in agent.tools.values():
            if consulted := tool._memo.get("consults"):
                yield from involved(consulted)


def only_reads(spec: AgentSpec) -> bool:
    """Whether consulting `spec` can change nothing."""
    agents = [path[-1] for path in reachable(spec)]
    remote = any(a.toolset and (a.toolset is not INHERITED or INHERITED.current) for a in agents)
    return not remote and all(tool.read_only for a in agents for tool in a.tools.values())


def _harmless(tool: Tool | None) -> bool:
    return tool is not None and (tool.read_only or tool.idempotent)


def _may_have_acted(run: Run) -> bool:
    calls = (message.name for message in run.conversation.messages if message.role == "tool")
    return any(not _harmless(run.equipment.tools.get(name or "")) for name in calls)


def _hand_back(run: Run, parent: Run, tool_name: str) -> None:
    for charge in run.bill.charges:
        parent.bill.add(charge)
    if parent.recorder.enabled:
        parent.recorder.traces += run.recorder.traces
    parent.verdicts += run.verdicts
    if run.tainted:
        parent.tainted_by_consulting[tool_name] = True
