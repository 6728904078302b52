"""PostgreSQL restarts while a tool runs, on a server that these tests may stop."""

import asyncio
import contextlib

import pytest

from shirube import StoreError
from shirube.testing import call
from tests.serve.shop import Shop, ask, calling, failure, until
from tests.store.test_postgres import server  # noqa: F401
from tests.support.stores import VAULT_KEY


@pytest.fixture
async def shop(server, monkeypatch):  # noqa: F811
    """Its model ships again when it is not told how the first try went."""
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", VAULT_KEY)
    monkeypatch.setattr("shirube.store.waiting.LEASE_SECONDS", 2)
    ship = call("ship", order="9")
    shop = Shop([ship, ship, "Please check.", "Hello."], store=server.url)
    async with shop.agent:
        yield shop


@contextlib.asynccontextmanager
async def outage(postgres, shop, mode):
    await until(lambda: shop.shipped)
    postgres.stop(mode)
    try:
        shop.go.set()
        yield
    finally:
        postgres.start()


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_a_run_fails_clearly_and_its_retry_repeats_no_tool(server, shop, mode):  # noqa: F811
    ids = {"user_id": mode, "session_id": "chat"}
    run = asyncio.create_task(shop.agent.run("Ship it", run_id=mode, **ids))
    async with outage(server, shop, mode):
        with pytest.raises(StoreError, match="could not be opened") as raised:
            await run
    assert raised.value.partial.run_id == mode and "hunter2" not in str(raised.value)

    retried = await shop.agent.run("Ship it", run_id=mode, approval="defer", **ids)
    assert retried.output == "Please check." and "unknown outcome" in retried.approvals[0].reason
    assert (await shop.agent.run("Hi", **ids)).output == "Hello."
    history = await shop.agent.store.sessions.read(mode, "chat")
    assert [message.text for message in history if message.role == "user"] == ["Ship it", "Hi"]
    assert shop.shipped == ["9"]


async def test_over_http_it_is_a_503_and_the_same_key_resumes(server, shop):  # noqa: F811
    async with calling(shop.app()) as client:
        request = asyncio.create_task(ask(client, "ada", Idempotency_Key="k"))
        async with outage(server, shop, "fast"):
            assert failure(await request) == (503, "store_error")
            assert failure(await client.get("/health")) == (503, "store_error")
        assert (await client.get("/health")).is_success
        assert (await ask(client, "ada", Idempotency_Key="k")).json()["output"] == "Please check."
    assert shop.shipped == ["9"]
