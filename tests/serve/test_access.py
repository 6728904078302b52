import asyncio
import re

import pytest
from starlette.exceptions import HTTPException

from shirube import ModelError
from shirube.testing import call
from tests.serve.shop import OTHER_EMAIL, Shop, ask, calling, failure, serving, signed

ROUTES = [
    ("POST", "/runs"),
    ("POST", "/runs/stream"),
    ("POST", "/ag-ui"),
    ("GET", "/sessions"),
    ("GET", "/sessions/chat"),
    ("GET", "/approvals"),
    ("POST", "/approvals/apr_1"),
]


async def decide(client, user, id, approved=True, **more):
    body = {"approved": approved, **more}
    return await client.post(f"/approvals/{id}", json=body, headers=signed(user))


async def pending(client, user, **query):
    return (await client.get("/approvals", headers=signed(user), params=query)).json()["approvals"]


async def request_refund(client, user):
    return (await ask(client, user)).json()["approvals"][0]["id"]


async def test_only_health_and_the_description_need_no_credentials():
    async with calling(Shop([]).app(), address="192.0.2.1") as client:
        for method, path in ROUTES:
            assert failure(await client.request(method, path, json={})) == (401, "unauthorized")
        assert (await client.get("/health")).is_success
        paths = (await client.get("/openapi.json")).json()["paths"]
        for path in paths.keys() - {"/health"}:
            for method in paths[path]:
                assert failure(await client.request(method, path, json={})) == (401, "unauthorized")
    assert len(paths) > len(ROUTES)


@pytest.mark.parametrize("found", [True, 7, {"user_id": "ada"}, " ", RuntimeError("key is k-1")])
async def test_a_mistake_in_auth_lets_nobody_in(found):
    async def auth(request):
        if isinstance(found, Exception):
            raise found
        return found

    async with calling(Shop(["Hi."]).app(auth=auth)) as client:
        reply = await ask(client, "ada")
    assert failure(reply) == (500, "internal_error") and "k-1" not in reply.text


async def test_auth_may_refuse_with_its_own_status_and_headers():
    def auth(request):
        raise HTTPException(401, headers={"WWW-Authenticate": "Bearer"})

    async with calling(Shop([]).app(auth=auth)) as client:
        reply = await ask(client, "ada")
    assert failure(reply) == (401, "unauthorized") and reply.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("address", "headers"),
    [
        ("192.0.2.1", {}),
        ("192.0.2.1", {"X-Forwarded-For": "127.0.0.1"}),
        ("127.0.0.1", {"X-Forwarded-For": "127.0.0.1"}),
        ("127.0.0.1", {"Forwarded": "for=192.0.2.1"}),
        ("127.0.0.1", {"X-Real-IP": "192.0.2.1"}),
        ("127.0.0.1", {"Host": "localhost.example"}),
        ("127.0.0.1", {"Host": "["}),
        ("127.0.0.1", {"Origin": "https://site.example"}),
        ("127.0.0.1", {"Origin": "null"}),
    ],
)
async def test_without_auth_all_but_direct_loopback_callers_are_refused(address, headers):
    async with calling(Shop([]).app(auth=None), address) as client:
        for method, path in [*ROUTES, ("GET", "/health"), ("GET", "/openapi.json")]:
            reply = await client.request(method, path, json={}, headers=headers)
            assert failure(reply) == (403, "forbidden")


@pytest.mark.parametrize(
    ("address", "host"), [("::1", "[::1]:80"), ("::ffff:127.0.0.1", "localhost")]
)
async def test_loopback_has_several_spellings(address, host):
    async with calling(Shop([]).app(auth=None), address, host) as client:
        assert (await client.get("/health", headers={"Origin": "http://localhost:3000"})).is_success


async def test_without_auth_the_operator_decides():
    shop = Shop([call("refund", order="9"), "Waiting.", "Done."])
    async with serving(shop.app(auth=None)) as client:
        assert (await decide(client, "x", await request_refund(client, "x"))).is_success
    assert shop.refunds == [("9", None, None)]


async def test_a_customer_cannot_decide_and_an_approver_decides_once(store):
    shop = Shop([call("refund", order="9"), "Waiting.", "Private words."], store=store)
    app = shop.app(deps=lambda request, user_id: (request.headers["authorization"], user_id))
    async with calling(app) as client:
        id = await request_refund(client, "ada")
        for customer in ("ada", "bob"):
            assert failure(await decide(client, customer, id)) == (403, "forbidden")
        assert [each["can_decide"] for each in await pending(client, "ada")] == [False]
        assert await pending(client, "bob") == []
        snooping = await client.get("/approvals?user_id=ada", headers=signed("bob"))
        assert failure(snooping) == (403, "forbidden")
        assert not shop.refunds

        replies = await asyncio.gather(*(decide(client, "maria", id) for _ in range(4)))
        session = await client.get("/sessions/chat", headers=signed("ada"))
        assert failure(await decide(client, "maria", "apr_none")) == (404, "not_found")
    [won] = [reply for reply in replies if reply.status_code != 409]
    assert (won.json()["status"], won.json()["outcome"]) == ("approved", "ok")
    assert shop.refunds == [("9", "ada", ("Bearer maria", "ada"))]
    assert (await store.approvals.get(id)).decided_by == "maria"
    assert "Private words." in session.text and "Private words." not in won.text
    assert "System notice" not in session.text


async def test_a_limit_keeps_the_oldest_requests_and_the_latest_sessions():
    async with calling(Shop([call("refund", order="9"), "Waiting."] * 3).app()) as client:
        for session in "abc":
            await ask(client, "ada", session=session)
        requests = await pending(client, "maria", limit=2)
        listed = await client.get("/sessions?limit=2", headers=signed("ada"))
    assert [each["session_id"] for each in requests] == ["a", "b"]
    assert [each["id"] for each in listed.json()["sessions"]] == ["c", "b"]


async def test_an_approver_cannot_decide_their_own_request():
    shop = Shop([call("refund", order="9"), "Waiting.", "Sorry."])
    async with calling(shop.app()) as client:
        id = await request_refund(client, "maria")
        assert failure(await decide(client, "maria", id)) == (403, "forbidden")
        assert failure(await decide(client, "noor", id, "yes")) == (422, "invalid_request")
        denied = await decide(client, "noor", id, False, reason="Too late.")
    assert denied.json()["outcome"] == "denied" and not shop.refunds
    assert "Too late." in shop.provider.requests[-1].messages[-1].text


async def test_only_one_who_can_decide_sees_other_peoples_values_in_a_request():
    def refund_the_courier(request):
        return call("refund", order=re.search(r"\[EMAIL_\w+\]", request.messages[-1].text)[0])

    async with calling(Shop([call("find"), refund_the_courier, "Waiting."]).app()) as client:
        streamed = await ask(client, "ada", path="/runs/stream")
        [own], [theirs] = await pending(client, "ada"), await pending(client, "maria")
    assert "approval.requested" in streamed.text and OTHER_EMAIL not in streamed.text
    assert own["arguments"]["order"].endswith("•@hopper.dev")
    assert theirs["arguments"] == {"order": OTHER_EMAIL}


async def test_a_decision_is_reported_even_if_the_model_then_fails():
    shop = Shop([call("refund", order="9"), "Waiting.", ModelError("No.", kind="auth")])
    async with calling(shop.app()) as client:
        reply = (await decide(client, "maria", await request_refund(client, "ada"))).json()
    assert (reply["outcome"], reply["error"]["code"]) == ("ok", "model_error")


async def test_an_auth_whose_search_finds_nothing_does_not_hang():
    async with calling(Shop([]).app(auth=lambda request: next(iter(())))) as client:
        assert failure(await ask(client, "ada")) == (500, "internal_error")
