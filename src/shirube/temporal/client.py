"""Starts a background run, and waits for it from any process."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from shirube._options import check_id, check_number
from shirube.agent import Agent
from shirube.agent.requests import request_for
from shirube.agent.service import RunRequest, session_of
from shirube.errors import ConfigError, RunConflictError, RunTimeoutError, ShirubeError
from shirube.messages import Content, Message
from shirube.results import OutputT, RunResult
from shirube.store.queued import QueuedRun, QueuedRuns
from shirube.temporal import outcomes
from shirube.temporal.job import TASK_QUEUE, WORKFLOW, RunJob, check_agent, workflow_id

if TYPE_CHECKING:
    from temporalio.client import Client

T = TypeVar("T")

_YEAR_SECONDS = 365 * 86400.0
_SPARE_SECONDS = 60  # For `deps` and for cleaning up, so that the agent's own timeout comes first.


class RunHandle(Generic[OutputT]):
    """A background run. Dropping this, or giving up waiting, leaves the run going.

    Attributes:
        run_id: What `get_run` takes, in this process or another.
        workflow_id: The id under which Temporal shows the run.
    """

    def __init__(self, client: "Client", agent: Agent[OutputT], run_id: str) -> None:
        self.run_id, self.workflow_id = run_id, workflow_id(run_id, agent.store.tenant_name)
        self._agent = agent
        self._workflow = client.get_workflow_handle(self.workflow_id)

    async def result(self) -> RunResult[OutputT]:
        """Wait for the run. Its result has no `events`, and only the verdicts that acted.

        Raises:
            AbortError: The run was cancelled.
            RunTimeoutError: It passed the agent's timeout, or lost its worker on every attempt.
            ShirubeError: It failed, with the same kind of error as `agent.run` would raise.
        """
        outcome, failure = await self._outcome(), None
        if "output" not in outcome:
            failure = await self._wait(has_failed="error" in outcome)
            outcome = await self._outcome()
        if "output" in outcome:
            return await outcomes.result_from(self._agent._spec, self.run_id, outcome)
        problem = self._explain(failure, outcome.get("error"))
        if not isinstance(problem, RunConflictError):  # The record of that id is another's.
            problem.partial = await outcomes.partial_of(self._agent._spec, self.run_id)
        raise problem

    async def cancel(self) -> None:
        """Ask the run to stop. `result()` raises `AbortError` once it has, unless it finished."""
        with _reaching_temporal():
            await self._workflow.cancel()

    async def _wait(self, *, has_failed: bool) -> BaseException | None:
        """Why the workflow failed, if it did and Temporal still remembers."""
        from temporalio.client import WorkflowFailureError
        from temporalio.service import RPCError, RPCStatusCode

        with _reaching_temporal():
            try:
                await self._workflow.result()
            except WorkflowFailureError as error:
                return error.cause
            except RPCError as error:
                if not (has_failed and error.status == RPCStatusCode.NOT_FOUND):
                    raise
        return None

    async def _outcome(self) -> dict[str, Any]:
        queued = await QueuedRuns(self._agent.store).get(self.run_id)
        if queued is None:
            raise outcomes.erased(self.run_id)
        if queued.request["agent"] != self._agent.name:
            raise ConfigError(
                f"The run {self.run_id!r} is of the agent {queued.request['agent']!r}. "
                f"Get it through that agent, not {self._agent.name!r}."
            )
        return queued.outcome or {}

    def _explain(
        self, failure: BaseException | None, stored: dict[str, Any] | None
    ) -> ShirubeError:
        from temporalio import exceptions

        if isinstance(failure, exceptions.ActivityError):
            if failure.retry_state == exceptions.RetryState.CANCEL_REQUESTED:
                return outcomes.cancelled(self.run_id)
            failure = failure.cause
        if isinstance(failure, exceptions.CancelledError | exceptions.TerminatedError):
            return outcomes.cancelled(self.run_id)
        if isinstance(failure, exceptions.TimeoutError):
            return RunTimeoutError(
                f"The run {self.run_id!r} has used all its attempts, and the worker of the last "
                "stopped answering. Start it again to resume it."
            )
        if not isinstance(failure, exceptions.ApplicationError):
            return outcomes.error_from(stored) if stored else outcomes.erased(self.run_id)
        if stored and stored["code"] == failure.type:
            return outcomes.error_from(stored)
        return outcomes.error_from({"code": failure.type, "message": failure.message})


async def start_run(
    client: "Client",
    agent: Agent[T],
    prompt: Content,
    *,
    user_id: str | None = None,
    session_id: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    run_id: str | None = None,
    task_queue: str = TASK_QUEUE,
    max_attempts: int = 5,
    heartbeat_timeout: float = 15,
) -> RunHandle[T]:
    """Hand a run to the workers. Calls that need approval are deferred.

    Args:
        client: A connected Temporal client.
        agent: This process's copy of the agent, which gives its name, store and output type.
        prompt: As for `agent.run`.
        user_id: Likewise.
        session_id: Likewise.
        metadata: Likewise, but it must be plain JSON.
        run_id: Makes this call safe to repeat: a known id joins its run, resumes one that failed,
            or gives the result. Temporal sees it, so put nothing personal in it.
        task_queue: The one that the workers serve.
        max_attempts: How often the run is tried when a worker dies or a service is down.
        heartbeat_timeout: Seconds of silence after which a worker is taken for dead.

    Raises:
        ConfigError: An argument is impossible, or the agent has no shared store.
        RunConflictError: `run_id` was used for another request.
    """
    check_agent(agent)
    check_number("max_attempts", max_attempts, least=1, whole=True)  # To Temporal, 0 is no limit.
    check_number("heartbeat_timeout", heartbeat_timeout, least=1)
    ids = {"user_id": user_id, "session_id": session_id}
    checked = request_for(agent._spec, prompt, {**ids, "run_id": run_id, "metadata": metadata})
    request = {"prompt": Message("user", checked.prompt).to_dict(), "agent": agent.name, **ids}
    request["metadata"] = _plain(metadata or {})
    request["digest"] = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()

    await _check_owner(agent, checked)
    handle = RunHandle(client, agent, run_id or f"run_{os.urandom(12).hex()}")
    queued = await _queue(agent, handle.run_id, request)
    if not (queued.outcome and "output" in queued.outcome):
        from temporalio.common import WorkflowIDConflictPolicy

        tenant = agent.store.tenant_name
        limit = min(agent._spec.timeout or _YEAR_SECONDS, _YEAR_SECONDS) + _SPARE_SECONDS
        with _reaching_temporal():
            await client.start_workflow(
                WORKFLOW,
                RunJob(agent.name, handle.run_id, max_attempts, heartbeat_timeout, limit, tenant),
                id=handle.workflow_id,
                task_queue=task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            )
    return handle


def get_run(client: "Client", agent: Agent[T], run_id: str) -> RunHandle[T]:
    """The handle of a run that was started earlier, by any process."""
    check_agent(agent)
    check_id("run_id", run_id)
    return RunHandle(client, agent, run_id)


async def _check_owner(agent: Agent[Any], request: RunRequest) -> None:
    """A run that was made directly is in no queue, but its id is taken all the same."""
    if request.run_id and (record := await agent.store.runs.get(request.run_id)):
        session_id = session_of(agent._spec, request.session_id, record.id)
        if (record.user_id, record.session_id) != (request.user_id, session_id):
            raise _conflict(record.id)


async def _queue(agent: Agent[Any], run_id: str, request: dict[str, Any]) -> QueuedRun:
    queue = QueuedRuns(agent.store)
    queued = await queue.add(run_id, request["user_id"], request["session_id"], request)
    if queued.request["digest"] != request["digest"]:
        raise _conflict(run_id)
    if queued.outcome and "error" in queued.outcome:  # Its prompt was dropped when it failed.
        await queue.update(run_id, request=request)
    return queued


def _conflict(run_id: str) -> RunConflictError:
    return RunConflictError(
        f"The run id {run_id!r} was already used with another agent, user, session, prompt or "
        "metadata. Repeat an id only to retry the same run."
    )


def _plain(metadata: Mapping[str, Any]) -> Any:
    try:
        return json.loads(json.dumps(dict(metadata)))
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"The metadata of a background run must be JSON ({error}). Objects go in the worker's "
            "deps=."
        ) from None


@contextmanager
def _reaching_temporal() -> Iterator[None]:
    from temporalio.service import RPCError

    try:
        yield
    except RPCError as error:
        raise ShirubeError(
            f"Temporal did not do what was asked ({error.status.name}: {error.message}). "
            "It is safe to call start_run() again with the same run_id."
        ) from error
