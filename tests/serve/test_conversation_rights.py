"""Who reaches what: other users, staff, approvers, other tenants and other sites."""

import base64

import pytest
from starlette.exceptions import HTTPException

from shirube import ConfigError, Store
from shirube.serve import Identity, create_app
from shirube.serve.operations import OPERATIONS
from tests.serve.desk import Chat, Desk, auth, said
from tests.serve.shop import calling, failure, serving, signed

SECRET = "the blue teapot"
PHOTO = {"type": "image", "media_type": "image/png", "data": base64.b64encode(b"png").decode()}


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def client(desk):
    async with serving(desk.app()) as client:
        yield client


async def private_conversation(chat):
    await chat.ask([SECRET, PHOTO], id="m1")
    for tool in ("refund", "read_cart", "cancel_order"):
        transcript = await chat.ask(f"call {tool}")
    assert len(transcript["pending"]) == 3
    return transcript


async def try_every_route(client, headers, transcript, **query):
    """Each route's reply, given ids from `transcript`. A new route is tried too."""
    replies = []
    for request in transcript["pending"]:
        values = {
            "prompt": "Hi",
            "message_id": "m1",
            "request_id": request["id"],
            "result": "mine",
            "title": "Mine",
            "score": 1,
            "text": "Mine",
            "approved": True,
        }
        for each in OPERATIONS:
            needed = [
                name for name, field in each.takes.model_fields.items() if field.is_required()
            ]
            if not set(needed) <= set(values):  # A protocol with a body of its own.
                continue
            given = {name: values[name] for name in needed}
            path = each.path.replace(":path", "").format(
                conversation_id="chat", session_id="chat", approval_id=request["id"]
            )
            options = {"json": given, "params": query}
            if each.method != "POST":
                options = {"params": query | given}
            async with client.stream(each.method, path, headers=headers, **options) as response:
                is_feed = path.endswith("/events") and response.is_success
                body = b"" if is_feed else await response.aread()
            replies.append((f"{each.method} {path}", response.status_code, body))
    return replies


@pytest.mark.parametrize("name", ["bob", "noor"])
async def test_no_route_reaches_a_conversation_that_is_not_escalated(desk, client, name):
    ada = Chat(client, "ada")
    before = await private_conversation(ada)
    by_name = await try_every_route(client, signed(name), before, user_id="ada")
    by_id = await try_every_route(client, signed(name), before)
    assert all(status in (403, 404) for route, status, _ in by_name if "/chat" in route)
    assert not [route for route, _, body in by_name + by_id if SECRET.encode() in body]
    assert await ada.read() == before and not desk.effects


async def test_staff_cannot_act_as_the_user_of_an_escalated_conversation(desk, client):
    ada = Chat(client, "ada")
    before = await private_conversation(ada)
    await ada.do("escalate")
    replies = await try_every_route(client, signed("noor"), before, user_id="ada")
    allowed = {route for route, status, _ in replies if status < 400 and "/chat" in route}
    assert allowed == {f"POST {ada.path}/{name}" for name in ("take-over", "reply", "hand-back")}
    assert not desk.effects


async def test_no_route_reaches_another_tenants_user_of_the_same_name(tmp_path):
    desk = Desk(Store(tmp_path / "desk.db"))

    def of_tenant(request):
        name, _, tenant = auth(request).partition("@")
        is_staff = name == "boss"
        return Identity(name, tenant=tenant, staff=is_staff, approver=is_staff)

    def agent_for(identity):
        return desk.agent.replace(store=desk.agent.store.tenant(identity.tenant))

    async with desk.agent, serving(create_app(agent_for, auth=of_tenant)) as client:
        ada = Chat(client, "ada@acme")
        await private_conversation(ada)
        await ada.do("escalate", reason=SECRET)
        before = await ada.read()
        queue = {"user_id": "ada", "status": "escalated"}
        replies = await try_every_route(client, signed("boss@other"), before, **queue)
        replies += await try_every_route(client, signed("ada@other"), before)
        assert not [route for route, _, body in replies if SECRET.encode() in body]
        assert await ada.read() == before and not desk.effects
        assert said(await Chat(client, "boss@acme", of="ada").read()) == said(before)


async def test_an_app_with_one_agent_refuses_a_tenant(desk, caplog):
    async with calling(desk.app(auth=lambda _: Identity("ada", tenant="acme"))) as client:
        assert failure(await client.post("/runs", json={"prompt": "Hi"})) == (403, "forbidden")
    assert "a function from an Identity" in caplog.text


@pytest.mark.parametrize(("returned", "status"), [(None, 403), ("desk", 500)])
async def test_a_function_that_gives_no_agent_lets_nobody_in(returned, status):
    async def agent_for(identity):
        return returned

    async with calling(create_app(agent_for, auth=auth)) as client:
        assert (await client.get("/conversations", headers=signed("ada"))).status_code == status
        assert (await client.get("/health")).status_code == 200
    with pytest.raises(ConfigError, match="needs auth"):
        create_app(agent_for)


async def test_staff_take_over_reply_and_hand_back(desk, client):
    async def queue(name):
        response = await client.get("/conversations?status=escalated", headers=signed(name))
        return response.json()["conversations"]

    ada, maria, noor = Chat(client, "ada"), *(Chat(client, n, of="ada") for n in ("maria", "noor"))
    assert (await ada.ask("call transfer_to_human"))["status"] == "waiting_for_staff"
    [waiting] = await queue("noor")
    assert (waiting["user_id"], waiting["reason"]) == ("ada", "A-9") and waiting["waited"] >= 0
    assert await queue("bob") == await queue("omar") == []
    assert failure(await ada.post("take-over")) == (403, "forbidden")

    await noor.do("take-over")
    assert failure(await maria.post("take-over")) == (409, "run_conflict")
    await maria.do("take-over", force=True)
    assert failure(await noor.post("reply", text="Mine")) == (409, "run_conflict")
    assert [(await queue(name))[0]["staff"] for name in ("noor", "ada")] == ["maria", None]
    async with maria.following((await maria.read())["cursor"]) as feed:
        await maria.do("reply", text="Hello", id="r1")
        await maria.do("reply", text="Hello", id="r1")
        await maria.do("hand-back", note="Sorted")
        await feed.until()
    replies = [m for m in (await ada.read())["messages"] if m["role"] == "staff"]
    assert [(m["author"], m["text"]) for m in replies] == [("Maria", "Hello")]
    assert failure(await maria.request("GET")) == (404, "not_found")
    reads = await desk.agent.conversation("chat", user_id="ada").staff_reads()
    assert [read.by for read in reads] == ["maria", "maria"]


async def test_only_staff_who_approve_read_a_conversation_with_a_pending_request(client):
    ada, maria = Chat(client, "ada"), Chat(client, "maria", of="ada")
    await ada.ask("call cancel_order")
    assert failure(await maria.request("GET"))[0] == 404  # That one is for the user to decide.
    transcript = await ada.ask("call refund")
    assert said(await maria.read()) == said(transcript)
    assert failure(await maria.post("take-over"))[0] == 404
    assert failure(await Chat(client, "noor", of="ada").request("GET"))[0] == 404
    assert failure(await Chat(client, "omar", of="ada").request("GET"))[0] == 403
    await ada.do("withdraw", request_id=transcript["pending"][-1]["id"])
    assert failure(await maria.request("GET"))[0] == 404


async def test_a_form_on_another_site_cannot_use_a_cookie(client):
    ada = Chat(client, "ada")
    await ada.do("escalate")
    headers = {"Cookie": "name=maria", "Origin": "https://elsewhere.example"}
    for content in (None, b"{}"):
        path = f"{ada.path}/take-over?user_id=ada"
        assert failure(await client.post(path, headers=headers, content=content))[0] == 415
    assert (await ada.read())["status"] == "waiting_for_staff"


async def test_auth_can_send_staff_from_the_inbox_to_a_sign_in_page(desk):
    def redirect(request):
        raise HTTPException(303, headers={"Location": "/sign-in"})

    async with calling(desk.app(auth=redirect)) as client:
        response = await client.get("/inbox")
    assert (response.status_code, response.headers["location"]) == (303, "/sign-in")


async def test_the_inbox_is_for_staff_and_cannot_be_framed(client):
    names = ["", "ada", "noor", "omar"]
    pages = [await client.get("/inbox", headers={"Cookie": f"name={name}"}) for name in names]
    assert [page.status_code for page in pages] == [401, 403, 200, 200]
    assert "frame-ancestors 'none'" in pages[2].headers["content-security-policy"]
