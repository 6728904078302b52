"""One agent as another's tool. The caller keeps control, and answers for what the other does."""

from collections.abc import Callable
from contextvars import ContextVar

from shirube.approvals import Approver
from shirube.context import RunContext
from shirube.errors import OutcomeUnknownError, ShirubeError
from shirube.runtime.driver import run_to_end
from shirube.runtime.preparing import CUT_SHORT
from shirube.runtime.run import Run
from shirube.runtime.spec import AgentSpec, RunRequest
from shirube.runtime.tool_calls import current_call

# Who approves for an agent that no run has called, but an MCP client.
served_approver: ContextVar[Approver | None] = ContextVar("shirube_served_approver", default=None)
# Gives the agent to run in place of each that is consulted, as an eval needs.
adapt_consulted: ContextVar[Callable[[AgentSpec], AgentSpec] | None] = ContextVar(
    "shirube_adapt_consulted", default=None
)


async def run_nested(spec: AgentSpec, prompt: str, context: RunContext) -> str:
    """Run `spec` on `prompt` alone, with the caller's user, placeholders, approver and totals."""
    caller = current_call.get(None)
    parent = caller.run if caller else None
    request = RunRequest(
        prompt=prompt,
        user_id=context.user_id,
        session_id=context.session_id if parent else None,
        metadata=context.metadata,
        deps=context.deps,
        approval=parent.request.approval if parent else served_approver.get(),
    )
    adapt = adapt_consulted.get()
    run = Run(adapt(spec) if adapt else spec, request, parent)
    try:
        result = await run_to_end(run, wait=True)
    except ShirubeError as error:
        if run.state.acted_with:
            raise OutcomeUnknownError(
                f"{spec.name} failed after it had used tools. {error}"
            ) from None
        raise
    finally:
        if caller:
            caller.run.absorb(run, caller.marks)
            if run.tainted:
                caller.marks["untrusted"] = True
    masked = result.messages[-1].text if result.messages else run.guard.mask(result.output)
    if run.state.history.in_doubt & run.state.acted_with:
        raise OutcomeUnknownError(f"a call by {spec.name} was interrupted. It said: {masked}")
    answer = masked if parent else result.output
    return answer + CUT_SHORT if result.finish_reason == "length" else answer
