"""A customer's conversation over HTTP."""

import base64

import pytest

from shirube.middleware import Limit
from shirube.serve import feed_stream
from tests.serve.desk import ENDING, OPENING, Chat, Desk, said
from tests.serve.shop import OWN_EMAIL, calling, failure, serving, signed, until


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def client(desk):
    async with serving(desk.app(deps=lambda request, user_id: f"deps of {user_id}")) as client:
        yield client
        desk.go.set()


@pytest.fixture
def ada(client):
    return Chat(client, "ada")


async def test_a_message_is_accepted_at_once_and_answered_on_the_feed(desk, ada):
    async with ada.following() as feed:
        response = await ada.post("messages", prompt="slowly", id="m1")
        assert (response.status_code, response.json()) == (202, {"id": "m1"})
        await feed.until("text.streamed")
        desk.go.set()
        await feed.until("status.changed", status="idle")
    transcript = await ada.read()
    assert said(transcript) == ["slowly", OPENING + ENDING]
    added = [update["message"] for update in feed.updates if update["type"] == "message.added"]
    assert added == transcript["messages"]
    assert "".join(update.get("delta", "") for update in feed.updates) == OPENING + ENDING


async def test_a_retry_is_stored_once_by_its_id_or_its_idempotency_key(client, ada):
    await ada.ask("Hi", id="m1")
    headers = signed("ada", idempotency_key="m1")
    await client.post(f"{ada.path}/messages", json={"prompt": "Hi"}, headers=headers)
    assert said(await ada.ask("Hi", id="m1")) == ["Hi", "Heard: Hi"]
    assert failure(await ada.post("messages", prompt="Bye", id="m1")) == (409, "run_conflict")


async def test_a_reader_sees_their_own_values_and_the_model_does_not(desk, ada):
    assert said(await ada.ask(OWN_EMAIL)) == [OWN_EMAIL, f"Heard: {OWN_EMAIL}"]
    assert OWN_EMAIL not in desk.model.requests[0].messages[-1].text


async def test_stop_needs_no_body_and_lets_a_tool_finish(desk, client, ada):
    await ada.do("messages", prompt="call ship")
    await until(lambda: desk.effects)
    assert (await client.post(f"{ada.path}/stop", headers=ada.headers)).status_code == 200
    desk.go.set()
    assert said(await ada.settled()) == ["call ship", "stopped"]
    assert desk.effects == [("ship", "ada", "deps of ada")]


async def test_rewind_rename_rate_page_and_delete(client, ada):
    await ada.ask("One")
    await ada.ask("Two")
    messages = (await ada.ask("Three", id="third"))["messages"]
    await ada.do("rewind", message_id="third")
    await ada.do("rename", title="Counting")
    await ada.do("rate", message_id=messages[1]["id"], score=-1, comment="Too short")
    latest = await ada.read(limit=2)
    first = await ada.read(limit=2, before=latest["earlier"])
    assert said(first) + said(latest) == ["One", "Heard: One", "Two", "Heard: Two"]
    assert first["messages"][1]["rating"] == -1
    [listed] = (await client.get("/conversations", headers=ada.headers)).json()["conversations"]
    assert (listed["id"], listed["title"], listed["status"]) == ("chat", "Counting", "idle")
    assert (await ada.request("DELETE")).status_code == 200
    assert failure(await ada.request("GET")) == (404, "not_found")


async def test_an_id_may_hold_a_slash_or_any_script(client):
    chat = Chat(client, "ada", "orders%2F注文 9")
    assert (await chat.ask("Hi"))["id"] == "orders/注文 9"


async def test_a_confirmed_call_runs_once_with_the_users_deps(desk, ada):
    [request] = (await ada.ask("call cancel_order"))["pending"]
    assert (request["decider"], request["arguments"]) == ("user", {"order": "A-9"})
    assert (await ada.post("confirm", request_id=request["id"])).status_code == 202
    assert failure(await ada.post("confirm", request_id=request["id"])) == (409, "approval_error")
    transcript = await ada.settled()
    assert "Cancelled A-9." in said(transcript)[-1] and not transcript["pending"]
    assert desk.effects == [("cancel_order", "ada", "deps of ada")]


async def test_an_external_tool_is_resolved_once(ada):
    [request] = (await ada.ask("call read_cart"))["pending"]
    assert request["kind"] == "external"
    await ada.do("resolve", request_id=request["id"], result={"items": ["scarf"]})
    assert "scarf" in said(await ada.settled())[-1]
    again = await ada.post("resolve", request_id=request["id"], result="other")
    assert failure(again) == (409, "approval_error")


async def test_a_user_can_withdraw_a_request_for_staff_but_not_settle_it(desk, ada):
    [request] = (await ada.ask("call refund"))["pending"]
    assert failure(await ada.post("confirm", request_id=request["id"]))[0] == 409
    assert failure(await ada.post("resolve", request_id=request["id"], result="ok"))[0] == 409
    await ada.do("withdraw", request_id=request["id"])
    assert said(await ada.read())[-1] == "withdrawn" and not desk.effects


async def test_an_approvers_decision_arrives_on_the_users_feed(client, ada):
    transcript = await ada.ask("call refund")
    id = transcript["pending"][0]["id"]
    async with ada.following(transcript["cursor"]) as feed:
        await client.post(f"/approvals/{id}", json={"approved": True}, headers=signed("omar"))
        await feed.until("request.closed", id=id)
        await feed.until("run.completed")
    assert "Refunded A-9." in said(await ada.read())[-1]


async def test_an_attachment_comes_back_only_as_a_download(ada):
    page = b"<script>alert(1)</script>"
    file = {"type": "document", "media_type": "text/html", "data": base64.b64encode(page).decode()}
    await ada.ask(["See this", file], id="m1")
    response = await ada.request("GET", "attachment", message_id="m1")
    assert response.content == page and response.headers["content-disposition"] == "attachment"
    assert failure(await ada.request("GET", "attachment", message_id="m1", index=1))[0] == 404


async def test_bad_input_is_refused_and_stores_nothing(ada):
    await ada.ask("Hi")
    for action, body in [
        ("messages", {"prompt": " "}),
        ("messages", {"prompt": "Hi", "id": "~1"}),
        *(("messages", {"prompt": "Hi", name: {}}) for name in ("deps", "metadata", "history")),
        ("rename", {"title": " "}),
        ("rate", {"message_id": "m", "score": 5}),
    ]:
        assert failure(await ada.post(action, **body)) == (422, "invalid_request"), body
    assert failure(await ada.request("GET", "events", after="é"))[0] == 422
    assert failure(await ada.request("GET", before="é"))[0] == 422
    assert failure(await ada.post("rewind", message_id="none")) == (404, "not_found")
    assert failure(await ada.post("notify", text="Your refund is approved"))[0] == 405
    assert said(await ada.read()) == ["Hi", "Heard: Hi"]


async def test_one_user_cannot_fill_the_process_with_runs(desk):
    async with serving(desk.app(max_runs=3, max_runs_per_user=2)) as client:
        tries = [("ada", "a"), ("ada", "b"), ("ada", "c"), ("bob", "a"), ("eve", "a")]
        sent = [await Chat(client, *each).post("messages", prompt="slowly") for each in tries]
        assert [response.status_code for response in sent] == [202, 202, 429, 202, 429]
        desk.go.set()


async def test_a_spent_limit_is_a_429():
    async with serving(Desk(middleware=[Limit(runs=1)]).app()) as client:
        await Chat(client, "ada").ask("One")
        refused = await Chat(client, "ada").post("messages", prompt="Two")
    assert failure(refused) == (429, "budget_exceeded")


async def test_followers_are_limited_and_a_hang_up_frees_a_place(client, ada):
    request = client.build_request("GET", f"{ada.path}/events", headers=ada.headers)
    streams = [await client.send(request, stream=True) for _ in range(33)]
    assert [stream.status_code for stream in streams] == [200] * 32 + [429]
    for stream in streams:
        await stream.aclose()
    await ada.ask("Hi")
    async with ada.following() as feed:
        await feed.until("message.added")


async def test_a_feed_ends_after_a_time_so_that_auth_is_asked_again(ada, monkeypatch):
    monkeypatch.setattr(feed_stream, "LONGEST_SECONDS", 0.05)
    async with ada.following() as feed:
        assert await feed.until() is None


async def test_draining_ends_feeds_and_refuses_messages(desk):
    app = desk.app()
    async with serving(app) as client, Chat(client, "ada").following() as feed:
        await app.drain()
        await feed.until()
        refused = await Chat(client, "ada").post("messages", prompt="Hi")
    assert failure(refused) == (503, "shutting_down")


async def test_without_auth_the_operator_is_both_customer_and_staff(desk):
    await desk.agent.conversation("other", user_id="ada").send("Hi")
    async with calling(desk.app(auth=None)) as client:
        chat = Chat(client, "nobody")
        await chat.ask("call transfer_to_human")
        await chat.do("take-over")
        await chat.do("reply", text="Hello")
        listed = (await client.get("/conversations")).json()["conversations"]
    assert [(each["id"], each["yours"]) for each in listed] == [("chat", True)]


async def test_the_reason_for_an_escalation_is_not_sent_to_the_user(client, ada):
    body = {"prompt": "call transfer_to_human", "session_id": "other"}
    streamed = await client.post("/runs/stream", json=body, headers=ada.headers)
    assert "transfer_to_human" in streamed.text and "A-9" not in streamed.text
    [listed] = (await client.get("/conversations", headers=ada.headers)).json()["conversations"]
    assert (listed["status"], listed["reason"]) == ("waiting_for_staff", None)


async def test_refusals_during_a_takeover_say_what_is_wrong():
    async with calling(Desk(security={"max_input_chars": 20}).app()) as client:
        maria = Chat(client, "maria", of="ada")
        await Chat(client, "ada").do("escalate")
        await maria.do("take-over")
        assert failure(await maria.post("reply", text="x" * 21)) == (422, "invalid_request")

        body = {"prompt": "Hi", "session_id": "chat"}
        refused = await client.post("/runs", json=body, headers=signed("ada"))
        assert failure(refused) == (409, "run_conflict") and "with staff" in refused.text


@pytest.mark.parametrize("prompt", ["Hi", "A message that is blocked for its length"])
async def test_a_staff_reply_with_the_id_of_a_users_message_is_refused(prompt):
    async with calling(Desk(security={"max_input_chars": 20}).app()) as client:
        ada, maria = Chat(client, "ada"), Chat(client, "maria", of="ada")
        await ada.do("escalate")
        await ada.post("messages", prompt=prompt, id="one")
        await maria.do("take-over")
        refused = await maria.post("reply", text="Hello", id="one")
        assert failure(refused) == (409, "run_conflict") and "already used" in refused.text


async def test_an_edit_past_a_limit_takes_nothing_back():
    desk = Desk(middleware=[Limit(runs=1)])
    async with calling(desk.app()) as client:
        ada = Chat(client, "ada")
        await ada.post("messages", prompt="One", id="one")
        await desk.agent.conversation("chat", user_id="ada").wait()
        refused = await ada.post("messages", prompt="Two", replaces="one")
        assert failure(refused) == (429, "budget_exceeded")
        assert said(await ada.read()) == ["One", "Heard: One"]
        await ada.do("rewind", message_id="one")
        assert said(await ada.read()) == []
