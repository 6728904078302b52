"""What holds on `/conversations` holds in every protocol."""

import asyncio

import pytest

from shirube import Store
from shirube.middleware import Limit
from shirube.serve import Identity, create_app
from tests.serve.clients import PHOTO_DATA
from tests.serve.desk import Desk
from tests.serve.shop import calling, failure, serving, signed, until

ON_FEED = ["/vercel", "/v1/chat/completions"]
ALL = [*ON_FEED, "/ag-ui"]


async def say(client, path, text, id="m1", user="ada", chat="chat", earlier=None, **headers):
    """One body serves all three, since each ignores the fields of the others."""
    last = {"id": id, "role": "user", "content": text, "parts": [{"type": "text", "text": text}]}
    body = {"id": chat, "threadId": chat, "runId": "r", "messages": [last], "earlier": earlier}
    return await client.post(
        path, json=body, headers=signed(user, X_Conversation_Id=chat, **headers)
    )


@pytest.mark.parametrize("path", ALL)
async def test_users_and_tenants_share_no_conversation(path, tmp_path):
    desk = Desk(Store(tmp_path / "desk.db"))

    def auth(request):
        name, _, tenant = request.headers["authorization"].removeprefix("Bearer ").partition("@")
        return Identity(name, tenant=tenant) if tenant else None

    def agent_for(identity):
        return desk.agent.replace(store=desk.agent.store.tenant(identity.tenant))

    users = ["ada@acme", "bob@acme", "ada@other", "ada@acme"]
    async with desk.agent, calling(create_app(agent_for, auth=auth)) as client:
        assert failure(await say(client, path, "Hi", user="nobody")) == (401, "unauthorized")
        for place, user in enumerate(users):
            await say(client, path, user, id=str(place), user=user)
    assert [len(request.messages) for request in desk.model.requests] == [1, 1, 1, 3]


@pytest.mark.parametrize("path", ON_FEED)
async def test_limits_refuse_before_a_message_is_stored_and_an_answer_takes_one_place(path):
    desk = Desk(middleware=[Limit(runs=2)])
    async with calling(desk.app(max_runs_per_user=2, deps=lambda _, user: f"{user}'s")) as client:
        going = []
        for chat in "ab":
            going.append(asyncio.create_task(say(client, path, "call ship", chat=chat)))
            await until(lambda: len(desk.effects) == len(going))
        assert failure(await say(client, path, "Hi")) == (429, "too_many_runs")
        desk.go.set()
        assert all("Shipped" in reply.text for reply in await asyncio.gather(*going))
        assert failure(await say(client, path, "Hi")) == (429, "budget_exceeded")
        assert failure(await say(client, path, "Hi", chat="run:1")) == (422, "invalid_request")
    assert desk.effects == [("ship", "ada", "ada's")] * 2
    assert {chat.id for chat in await desk.agent.conversations()} == {"a", "b"}


@pytest.mark.parametrize("path", ON_FEED)
@pytest.mark.parametrize(("seconds", "ending"), [(30, "Here is"), (0, "shutting_down")])
async def test_a_drain_lets_an_answer_finish_or_says_that_it_did_not(path, seconds, ending):
    desk = Desk()
    app = desk.app(drain_timeout=seconds)
    async with calling(app) as client:
        going = asyncio.create_task(say(client, path, "slowly"))
        await until(lambda: desk.model.requests)
        draining = asyncio.create_task(app.drain())
        await asyncio.sleep(0)
        assert failure(await say(client, path, "Hi", id="m2")) == (503, "shutting_down")
        if seconds:
            desk.go.set()
        await draining
        assert ending.split()[0] in (await going).text
    assert len(desk.model.requests) == 1


@pytest.mark.parametrize("path", ON_FEED)
async def test_a_reply_does_not_wait_for_after_run(path):
    class Slow:
        async def after_run(self, ctx, result):
            await desk.go.wait()

    desk = Desk(middleware=[Slow()])
    async with desk.agent, calling(desk.app()) as client:
        try:
            async with asyncio.timeout(30):
                assert "Heard" in (await say(client, path, "Hi")).text
        finally:
            desk.go.set()


@pytest.mark.parametrize("path", ALL)
async def test_only_files_have_more_room_than_the_limit_on_a_body(path):
    desk, photos = Desk(), [{"data": PHOTO_DATA}, {"url": f"data:image/png;base64,{PHOTO_DATA}"}]
    async with calling(desk.app()) as client:
        assert (await say(client, path, "Hi", earlier=photos)).status_code == 200
        for earlier in ("x" * 2**20, [0] * 2**20, photos * 4):
            assert failure(await say(client, path, "Hi", earlier=earlier))[0] == 413
    async with calling(desk.app(max_body_bytes=2**21)) as client:
        assert failure(await say(client, path, "Hi", earlier=photos))[0] == 413


@pytest.mark.parametrize("path", ALL)
async def test_only_an_allowed_origin_may_call_and_never_with_a_form(path):
    desk, ours = Desk(), "https://shop.example"
    async with serving(desk.app(allowed_origins=[ours])) as client:
        for origin, status in [(ours, 200), ("https://elsewhere.example", 400)]:
            asks = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            assert (await client.options(path, headers=asks)).status_code == status
        reply = await say(client, path, "Hi", Origin=ours)
        assert "X-Conversation-Id" in reply.headers["access-control-expose-headers"]
        assert failure(await say(client, path, "Hi", Content_Type="text/plain"))[0] == 415
