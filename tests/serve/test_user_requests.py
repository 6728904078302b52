"""A caller of `/runs` confirms, resolves and withdraws their own requests."""

import pytest

from tests.serve.desk import Desk
from tests.serve.shop import ask, calling, failure, signed


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def client(desk):
    async with calling(desk.app(tool_details=False, deps=lambda _, user_id: user_id)) as client:
        yield client


async def request_for(client, tool):
    return (await ask(client, "ada", f"call {tool}", session=None)).json()["approvals"][0]


async def answer(client, name, request, action, **body):
    path = f"/approvals/{request['id']}/{action}".removesuffix("/")
    return await client.post(path, json=body, headers=signed(name))


async def test_only_the_user_sees_and_answers_a_confirmation(desk, client):
    async def listed(name, decider):
        response = await client.get(f"/approvals?decider={decider}", headers=signed(name))
        return response.json()["approvals"]

    request = await request_for(client, "cancel_order")
    assert request["arguments"] == {"order": "A-9"}
    assert await listed("ada", "user") == [request]
    assert await listed("omar", "user") == await listed("omar", "staff") == []
    assert failure(await answer(client, "omar", request, "", approved=False))[0] == 404
    for name in ("bob", "omar"):
        assert failure(await answer(client, name, request, "confirm"))[0] == 404
    assert "Cancelled A-9." in (await answer(client, "ada", request, "confirm")).json()["output"]
    assert failure(await answer(client, "ada", request, "confirm")) == (409, "approval_error")
    assert desk.effects == [("cancel_order", "ada", "ada")]


async def test_an_external_tools_result_reaches_the_model(client):
    request = await request_for(client, "read_cart")
    resolved = await answer(client, "ada", request, "resolve", result=["scarf"])
    assert "scarf" in resolved.json()["output"]


async def test_a_request_for_staff_can_be_withdrawn_but_not_confirmed(desk, client):
    request = await request_for(client, "refund")
    assert failure(await answer(client, "ada", request, "confirm")) == (409, "approval_error")
    assert failure(await answer(client, "omar", request, "withdraw")) == (403, "forbidden")
    calls = len(desk.model.requests)
    assert (await answer(client, "ada", request, "withdraw")).status_code == 200
    assert failure(await answer(client, "omar", request, "", approved=True))[0] == 409
    assert len(desk.model.requests) == calls and not desk.effects
