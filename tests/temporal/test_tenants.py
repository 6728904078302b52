"""A background run is done in the tenant that started it."""

import pytest

from shirube import Agent, Store
from shirube.errors import ShirubeError, StoreError
from shirube.testing import ScriptedProvider


@pytest.fixture
async def agent(tmp_path):
    provider = ScriptedProvider(["Noted."] * 3)
    async with Agent("desk", provider=provider, store=Store(tmp_path / "a.db")) as agent:
        yield agent


def of(agent, tenant):
    return agent.replace(store=agent.store.tenant(tenant))


async def test_one_worker_does_each_tenants_run_of_the_same_id(temporal, agent, run_id):
    agents = {"root": agent, "acme": of(agent, "acme"), "globex": of(agent, "globex")}
    handles = [await temporal.start(it, name, run_id=run_id) for name, it in agents.items()]
    async with temporal.worker(agent):
        for handle in handles:
            assert (await handle.result()).output == "Noted."
    for name, it in agents.items():
        assert [m.text for m in await it.store.sessions.read("ada", "chat")] == [name, "Noted."]


async def test_one_tenants_worker_refuses_anothers_run(temporal, agent):
    handle = await temporal.start(of(agent, "acme"))
    async with temporal.worker(of(agent, "globex")):
        with pytest.raises(ShirubeError, match="another tenant's"):
            await handle.result()


async def test_a_queued_run_does_not_bring_back_a_dropped_tenant(temporal, agent):
    from temporalio.client import WorkflowFailureError

    handle = await temporal.start(of(agent, "acme"), max_attempts=1)
    await agent.store.drop_tenant("acme")
    async with temporal.worker(agent):
        with pytest.raises(WorkflowFailureError):
            await temporal.workflow(handle).result()
    with pytest.raises(StoreError, match="dropped"):
        await handle.result()
    assert await agent.store.tenants() == []
