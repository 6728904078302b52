import uuid

import pytest
from temporalio.client import Client, WorkflowExecutionStatus

from shirube.temporal import create_worker, start_run
from tests.support import needs
from tests.support.stores import fresh_location


class Temporal:
    """The real server, with a task queue that is one test's own."""

    def __init__(self, address, client):
        self.address, self.client, self.queue = address, client, f"test-{uuid.uuid4().hex}"
        self.started = []

    def worker(self, agents, **options):
        return create_worker(self.client, agents, task_queue=self.queue, **options)

    async def start(self, agent, prompt="Refund order 9", **options):
        options = {"user_id": "ada", "session_id": "chat", "task_queue": self.queue} | options
        self.started.append(await start_run(self.client, agent, prompt, **options))
        return self.started[-1]

    def workflow(self, handle):
        return self.client.get_workflow_handle(handle.workflow_id)

    async def events(self, handle):
        return (await self.workflow(handle).fetch_history()).events

    async def attempts(self, handle):
        """Only an activity's last attempt enters the history."""
        events = await self.events(handle)
        return max(event.activity_task_started_event_attributes.attempt for event in events)


@pytest.fixture
async def temporal():
    address = needs.service("TEMPORAL")
    temporal = Temporal(address, await Client.connect(address))
    yield temporal
    for workflow in map(temporal.workflow, temporal.started):
        if (await workflow.describe()).status == WorkflowExecutionStatus.RUNNING:
            await workflow.terminate()


@pytest.fixture
def shared_store(tmp_path, monkeypatch):
    with fresh_location("postgres", tmp_path, monkeypatch) as url:
        yield url


@pytest.fixture
def run_id():
    """Workflow ids are global in a namespace, and the server outlives a test run."""
    return f"run-{uuid.uuid4().hex}"
