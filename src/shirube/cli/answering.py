"""What follows a turn: its JSON, the approvals that it left, and the work that it queued."""

import asyncio
import contextlib
import shlex
from collections.abc import Iterator
from typing import Any

import typer
from pydantic_core import to_jsonable_python

from shirube._concurrency import run_blocking
from shirube.agent import Agent
from shirube.cli import loading, output
from shirube.cli.failures import Exit
from shirube.errors import ShirubeError
from shirube.results import RunResult

_GRAPH_SECONDS = 20


def conclude(result: RunResult[Any], agent: str, deps: str | None, as_json: bool = False) -> Exit:
    if as_json:
        output.write_json(_result_json(result))
    for request in result.approvals:
        command = ["shirube", "approvals", "approve", request.id, agent]
        command += ["--deps", deps] if deps else []
        output.note(f"{request.tool} awaits approval: {shlex.join(command)}", "yellow")
    return Exit.AWAITING_APPROVAL if result.approvals else Exit.DONE


@contextlib.contextmanager
def failures_as_json(wanted: bool) -> Iterator[None]:
    """A script that reads JSON gets JSON for a failure too."""
    try:
        yield
    except Exception as error:
        if wanted and not isinstance(error, typer.Exit):
            from shirube.serve.encoding import error_to_json

            partial = error.partial if isinstance(error, ShirubeError) else None
            output.write_json({"error": error_to_json(error), "run_id": partial and partial.run_id})
        raise


@contextlib.contextmanager
def talking_to(agent: Agent[Any]) -> Iterator[None]:
    """The graph learns in the background, and a command would always be over before it had."""
    with loading.closing(agent):
        try:
            yield
            if agent.graph and agent.graph.store.persistent and agent.graph.stats.queued:
                # What is left stays queued in the store, for the next process.
                with output.prints_aside(), contextlib.suppress(TimeoutError):
                    run_blocking(asyncio.wait_for(agent.graph.flush(), _GRAPH_SECONDS))
        finally:
            if agent.graph:
                run_blocking(agent.graph.stop())


def _result_json(result: RunResult[Any]) -> dict[str, Any]:
    from shirube.serve.encoding import result_to_json

    try:
        parsed = result.output_parsed
    except ShirubeError:  # It awaits approval, or a guardrail answered.
        parsed = None
    plain = to_jsonable_python(parsed, bytes_mode="base64", inf_nan_mode="strings", fallback=str)
    return {**result_to_json(result), "output_parsed": plain}
