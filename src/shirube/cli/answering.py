"""What follows a turn: its JSON, the approvals that it left, and the work that it queued."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import typer
from pydantic_core import to_jsonable_python

from shirube._concurrency import run_blocking
from shirube.agent import Agent, RunStream
from shirube.agent.service import decide
from shirube.approvals import Approver
from shirube.cli import loading, output
from shirube.cli.failures import Exit
from shirube.cli.text import command
from shirube.errors import ShirubeError, error_to_dict
from shirube.results import RunResult
from shirube.store.records import Closed

if TYPE_CHECKING:
    from shirube.graph import GraphRuntime

_GRAPH_SECONDS = 20


def conclude(result: RunResult[Any], agent: str, deps: str | None, as_json: bool = False) -> Exit:
    if as_json:
        output.write_json(_result_json(result))
    if result.finish_reason == "length":
        output.note("The token limit cut this answer off. Raise max_tokens=.", "yellow")
    for request in result.approvals:
        if request.kind == "external":
            how = command("approvals", "withdraw", request.id, agent)
            output.note(
                f"{request.tool} can only be answered by an app. To drop it: {how}", "yellow"
            )
        elif request.kind == "confirmation":
            how = command(
                "approvals", "confirm", request.id, agent, user=request.user_id, deps=deps
            )
            output.note(f"{request.tool} awaits confirmation: {how}", "yellow")
        else:
            how = command("approvals", "approve", request.id, agent, deps=deps)
            output.note(f"{request.tool} awaits approval: {how}", "yellow")
    return Exit.AWAITING_APPROVAL if result.approvals else Exit.DONE


def answering(
    agent: Agent[Any],
    request_id: str,
    answer: Closed,
    options: Mapping[str, Any],
    *,
    by: str | None,
    reason: str | None = None,
) -> Callable[[Approver | None], RunStream]:
    """What starts the run that answers a request. One is confirmed `by` the user who asked."""
    asker = (by,) if answer == "confirmed" else None
    named: Any = {"by": by, "reason": reason, "asker": asker, "stream": True}
    return lambda approver: RunStream(
        lambda: decide(agent._spec, request_id, answer, {**options, "approval": approver}, **named)
    )


@contextlib.contextmanager
def failures_as_json(wanted: bool) -> Iterator[None]:
    """A script that reads JSON gets JSON for a failure too."""
    try:
        yield
    except Exception as error:
        if wanted and not isinstance(error, typer.Exit):
            partial = error.partial if isinstance(error, ShirubeError) else None
            output.write_json({"error": error_to_dict(error), "run_id": partial and partial.run_id})
        raise


@contextlib.contextmanager
def talking_to(agent: Agent[Any]) -> Iterator[None]:
    """The graph learns in the background, and a command would always be over before it had."""
    with loading.closing(agent):
        try:
            yield
            if agent.graph and agent.graph.store.persistent and agent.graph.stats.queued:
                with output.prints_aside():
                    run_blocking(_let_learn(agent.graph))
        finally:
            if agent.graph:
                run_blocking(agent.graph.stop())


async def _let_learn(graph: "GraphRuntime") -> None:
    reminder = asyncio.get_running_loop().call_later(2, output.note, "Updating the graph…", "dim")
    try:
        await asyncio.wait_for(graph.flush(), _GRAPH_SECONDS)
    except TimeoutError:
        output.note("The graph has not finished. The rest stays queued in the store.", "yellow")
    finally:
        reminder.cancel()


def _result_json(result: RunResult[Any]) -> dict[str, Any]:
    try:
        parsed = result.output_parsed
    except ShirubeError:  # It awaits approval, or a guardrail answered.
        parsed = None
    plain = to_jsonable_python(parsed, bytes_mode="base64", inf_nan_mode="strings", fallback=str)
    return {**result.to_dict(), "output_parsed": plain}
