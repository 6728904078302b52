"""The workflow: one activity, which resumes by `run_id` each time that it is tried."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from shirube.temporal.job import ACTIVITY, ESCALATED, WORKFLOW, RunJob

_LONGEST_WAIT_SECONDS = 30


# The sandbox would import all of Shirube again for every run, to guard this one statement.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    @workflow.run
    async def run(self, job: RunJob) -> None:
        """While staff have the conversation, it waits here with no worker and no attempt spent."""
        seconds = 1.0
        while not workflow.info().is_continue_as_new_suggested():
            try:
                await self._attempt(job)
                return
            except ActivityError as error:
                if not (
                    isinstance(error.cause, ApplicationError) and error.cause.type == ESCALATED
                ):
                    raise
            await workflow.sleep(seconds)
            seconds = min(seconds * 1.5, _LONGEST_WAIT_SECONDS)
        workflow.continue_as_new(job)

    async def _attempt(self, job: RunJob) -> None:
        await workflow.execute_activity(
            ACTIVITY,
            job,
            start_to_close_timeout=timedelta(seconds=job.attempt_timeout),
            heartbeat_timeout=timedelta(seconds=job.heartbeat_timeout),
            retry_policy=RetryPolicy(
                maximum_attempts=job.max_attempts, maximum_interval=timedelta(seconds=30)
            ),
            # So that by the time the workflow has ended, the run has too and its session is free.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
