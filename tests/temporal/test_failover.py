import asyncio
import contextlib
import signal
import subprocess
import sys

import pytest
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from shirube import AbortError, Agent, ModelError, RunTimeoutError, ShirubeError, StoreError
from shirube.temporal import get_run
from shirube.temporal.activity import RunActivity
from shirube.temporal.job import RunJob
from shirube.testing import ScriptedProvider
from tests.support import needs
from tests.support.agents import scripted, until
from tests.temporal.desk import Desk


@contextlib.contextmanager
def worker_process(temporal, store, desk):
    arguments = [temporal.address, temporal.queue, store, desk.ledger]
    command = [sys.executable, "-m", "tests.temporal.desk", *arguments]
    with subprocess.Popen(command, cwd=needs.ROOT) as process:
        try:
            yield process
        finally:
            process.kill()


async def test_a_worker_killed_inside_a_refund_is_replaced_and_there_is_one_refund(
    temporal, shared_store, tmp_path
):
    desk = Desk(shared_store, tmp_path / "ledger")
    desk.go.set()
    with worker_process(temporal, shared_store, desk) as doomed:
        handle = await temporal.start(desk.agent, heartbeat_timeout=5)
        await until(desk.refunds)
        doomed.kill()
        assert doomed.wait() == -signal.SIGKILL
    async with temporal.worker(desk.agent):
        result = await handle.result()

    assert len(desk.refunds()) == 1 and await temporal.attempts(handle) > 1
    assert result.output == "Someone will check."
    assert "unknown outcome" in result.approvals[0].reason
    history = await desk.agent.store.sessions.read("ada", "chat")
    assert [message.text for message in history if message.role == "user"] == ["Refund order 9"]


async def test_a_run_whose_last_attempt_lost_its_worker_times_out(temporal, shared_store, tmp_path):
    desk = Desk(shared_store, tmp_path / "ledger")
    with worker_process(temporal, shared_store, desk):
        handle = await temporal.start(desk.agent, heartbeat_timeout=3, max_attempts=1)
        await until(desk.refunds)
    async with temporal.worker(desk.agent):
        with pytest.raises(RunTimeoutError, match="all its attempts"):
            await handle.result()
    assert len(desk.refunds()) == 1


async def test_a_worker_that_shuts_down_passes_its_run_on_with_the_same_key(
    temporal, shared_store, tmp_path
):
    desk = Desk(shared_store, tmp_path / "ledger", idempotent=True)
    async with temporal.worker(desk.agent, drain_timeout=0):
        handle = await temporal.start(desk.agent)
        await until(desk.refunds)
    assert desk.stopped
    desk.go.set()
    async with temporal.worker(desk.agent):
        assert (await handle.result()).output == "It is done."
    first, second = desk.refunds()
    assert first == second


async def test_heartbeats_keep_a_slow_run_on_its_worker_which_drains_it(
    temporal, shared_store, tmp_path
):
    desk = Desk(shared_store, tmp_path / "ledger")
    async with temporal.worker(desk.agent):
        handle = await temporal.start(desk.agent, heartbeat_timeout=4, max_attempts=1)
        await until(desk.refunds)
        await asyncio.sleep(4.5)
        asyncio.get_running_loop().call_later(0.3, desk.go.set)
    async with temporal.worker(desk.agent):  # For the workflow's last step.
        assert (await handle.result()).output == "It is done."


@pytest.mark.parametrize("through", ["shirube", "temporal", "terminate"])
async def test_cancelling_aborts_the_run_and_starting_again_repeats_nothing(
    through, temporal, shared_store, tmp_path
):
    desk = Desk(shared_store, tmp_path / "ledger")
    async with temporal.worker(desk.agent):
        handle = await temporal.start(desk.agent)
        await until(desk.refunds)
        ours, theirs = (
            get_run(temporal.client, desk.agent, handle.run_id),
            temporal.workflow(handle),
        )
        stop = {"shirube": ours.cancel, "temporal": theirs.cancel, "terminate": theirs.terminate}
        await stop[through]()
        with pytest.raises(AbortError) as caught:
            await handle.result()
        if through == "terminate":  # Temporal does not wait for the worker to hear of it.
            await until(lambda: desk.stopped)
        else:
            assert desk.stopped and "Outcome unknown" in caught.value.partial.messages[-1].text
            assert (await desk.agent.store.runs.get(handle.run_id)).status == "cancelled"

        again = await temporal.start(desk.agent, run_id=handle.run_id)
        assert (await again.result()).output == "Someone will check."
    assert len(desk.refunds()) == 1


async def test_a_run_that_is_cancelled_before_any_worker_has_it_never_starts(
    temporal, shared_store, tmp_path
):
    desk = Desk(shared_store, tmp_path / "ledger")
    handle = await temporal.start(desk.agent)
    await handle.cancel()
    async with temporal.worker(desk.agent):
        with pytest.raises(AbortError):
            await handle.result()
    assert not desk.refunds()


@pytest.mark.parametrize(
    ("fault", "raised"), [(StoreError("Down."), StoreError), (OSError("Down."), ShirubeError)]
)
async def test_retries_are_bounded(fault, raised, temporal, shared_store):
    agent, tries = Agent("a", provider=ScriptedProvider(["Hi."]), store=shared_store), []

    def deps(ctx):
        tries.append(ctx.run_id)
        raise fault

    async with temporal.worker(agent, deps=deps):
        handle = await temporal.start(agent, max_attempts=2)
        with pytest.raises(ShirubeError) as caught:
            await handle.result()
    assert type(caught.value) is raised and tries == [handle.run_id] * 2


async def test_only_the_agent_retries_a_model_call(temporal, shared_store):
    """Requests never exceed the configured attempts."""
    busy = ModelError("Busy.", kind="overloaded", status=529)
    provider, retry = ScriptedProvider([busy, busy, "Hi."]), {"max_attempts": 2, "base_delay": 0}
    agent = Agent("a", provider=provider, retry=retry, store=shared_store)
    async with temporal.worker(agent):
        handle = await temporal.start(agent)
        with pytest.raises(ModelError) as caught:
            await handle.result()
        assert (caught.value.kind, caught.value.status) == ("overloaded", 529)
        assert len(provider.requests) == 2 and await temporal.attempts(handle) == 1

        again = await temporal.start(agent, run_id=handle.run_id)
        assert (await again.result()).output == "Hi."


async def test_an_attempt_that_was_taken_for_dead_cannot_undo_the_result(temporal, shared_store):
    agent, _ = scripted(["Done."], store=shared_store)
    stalled, woken = asyncio.Event(), asyncio.Event()

    async def stall(context):
        stalled.set()
        await woken.wait()
        raise StoreError("This run lost its turn.")

    handle = await temporal.start(agent)
    job = RunJob(agent.name, handle.run_id, 5, 15, 60)
    activity = RunActivity({agent.name: agent}, stall)
    late = asyncio.create_task(ActivityEnvironment().run(activity.run, job))
    await stalled.wait()
    async with temporal.worker(agent):
        await handle.result()
    woken.set()
    with pytest.raises(ApplicationError):
        await late
    assert (await handle.result()).output == "Done."
