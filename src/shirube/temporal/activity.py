"""One attempt at a run, on a worker. Temporal is told the code of an error, never its text."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from shirube._concurrency import off_loop
from shirube.agent import Agent
from shirube.context import RunContext
from shirube.errors import EscalatedError, McpError, MemoryStoreError, ShirubeError, StoreError
from shirube.messages import Message
from shirube.store.queued import QueuedRuns
from shirube.temporal import outcomes
from shirube.temporal.job import ACTIVITY, ESCALATED, RunJob

log = logging.getLogger("shirube.temporal")

# Not `ModelError`: the agent's own `retry=` is the one layer that retries a model call.
_MAY_MEND = (StoreError, MemoryStoreError, McpError)
_LONGEST_BEAT_SECONDS = 1.0


class RunActivity:
    def __init__(
        self, agents: Mapping[str, Agent[Any]], deps: Callable[[RunContext], Any] | None
    ) -> None:
        self._agents, self._deps = agents, deps

    @activity.defn(name=ACTIVITY)
    async def run(self, job: RunJob) -> None:
        beating = asyncio.create_task(_beat(min(job.heartbeat_timeout / 4, _LONGEST_BEAT_SECONDS)))
        try:
            failure = await self._attempt(job)
        except Exception as error:
            failure = _failure(job, error)
        finally:
            beating.cancel()
        if failure:
            raise failure  # Outside `except`, or Temporal would be sent the cause too.

    async def _attempt(self, job: RunJob) -> ApplicationError | None:
        agent = self._agents.get(job.agent)
        if agent is None:
            return _final("config_error", f"The worker has no agent named {job.agent!r}.")
        if job.tenant != agent.store.tenant_name:
            if job.tenant is None or agent.store.tenant_name is not None:
                return _final("config_error", f"The worker's {job.agent!r} is another tenant's.")
            # Not `tenant()`, which would bring back one that has been dropped.
            agent = agent.replace(store=agent.store._tenant(job.tenant))
        queue = QueuedRuns(agent.store)
        queued = await queue.get(job.run_id)
        if queued is None:
            return _final("store_error", str(outcomes.erased(job.run_id)))
        if queued.outcome and "output" in queued.outcome:
            return None
        if queued.outcome and "prompt" not in queued.request:
            return _final(queued.outcome["error"]["code"], "The run had already failed.")

        # A prompt that has not met the guardrails is kept only while an attempt may need it.
        spent = {"digest": queued.request["digest"], "agent": job.agent}
        try:
            outcome = await self._run(agent, job.run_id, queued.request)
        except asyncio.CancelledError:
            if (why := activity.cancellation_details()) and why.cancel_requested:
                await _record_failure(queue, job.run_id, spent, outcomes.cancelled(job.run_id))
            raise
        except EscalatedError:
            return ApplicationError(
                "The conversation is with staff. The run waits for them.",
                type=ESCALATED,
                non_retryable=True,
                category=ApplicationErrorCategory.BENIGN,  # Or each check is logged as a failure.
            )
        except Exception as error:
            failure = _failure(job, error)
            last = failure.non_retryable or activity.info().attempt >= job.max_attempts
            await _record_failure(queue, job.run_id, spent if last else None, error)
            return failure
        await queue.update(job.run_id, request=spent, outcome=outcome)
        return None

    async def _run(self, agent: Agent[Any], run_id: str, request: dict[str, Any]) -> dict[str, Any]:
        context = RunContext(request["user_id"], request["session_id"], run_id, request["metadata"])
        result = await agent.run(
            Message.from_dict(request["prompt"]).content,
            user_id=context.user_id,
            session_id=context.session_id,
            metadata=context.metadata,
            run_id=run_id,
            approval="defer",
            deps=await off_loop(self._deps, context) if self._deps else None,
        )
        return outcomes.of_result(result)


async def _record_failure(
    queue: QueuedRuns, run_id: str, request: dict[str, Any] | None, error: Exception
) -> None:
    """Unless the run has a result: a worker that was taken for dead may wake after another's."""
    with contextlib.suppress(StoreError):  # The client then learns the code alone.
        queued = await queue.get(run_id)
        if queued and "output" not in (queued.outcome or ()):
            await queue.update(run_id, request=request, outcome=outcomes.of_error(error))


async def _beat(seconds: float) -> None:
    """The replies to these are also how a worker hears that its run has been cancelled."""
    while True:
        activity.heartbeat()
        await asyncio.sleep(seconds)


def _failure(job: RunJob, error: Exception) -> ApplicationError:
    if isinstance(error, ShirubeError):
        log.warning("%s failed with %s: %s", job.run_id, error.code, error)
        code, final = error.code, not isinstance(error, _MAY_MEND)
    else:  # The app's own code, such as `deps`, may have met a passing fault.
        log.error("%s failed.", job.run_id, exc_info=error)
        code, final = ShirubeError.code, False
    return ApplicationError(
        f"The run failed with {code}. See the worker's log.", type=code, non_retryable=final
    )


def _final(code: str, message: str) -> ApplicationError:
    return ApplicationError(message, type=code, non_retryable=True)
