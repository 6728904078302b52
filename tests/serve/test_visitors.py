"""A public page: anonymous visitors, allowed origins, and the script that it loads."""

import time

import pytest

from shirube import ConfigError
from shirube.serve import create_app, visitors
from tests.serve.desk import Chat, Desk, auth, said
from tests.serve.shop import calling, failure, signed

SECRET = "a secret that is only for tests"


def app_with(*arguments, **options):
    return Desk().app(auth=visitors(*arguments, **options))


async def new_visitor(client, **options):
    return (await client.post("/visitors", **options)).json()


async def test_each_visitor_is_a_user_of_their_own_on_any_replica():
    async with calling(app_with(SECRET)) as client, calling(app_with(SECRET)) as other:
        first, second = await new_visitor(client), await new_visitor(other)
        assert said(await Chat(client, first["token"]).ask("Hi")) == ["Hi", "Heard: Hi"]
        assert failure(await Chat(client, second["token"]).request("GET"))[0] == 404
        me = (await client.get("/me", headers=signed(second["token"]))).json()
        assert failure(await client.get("/me"))[0] == 401
        assert "/visitors" in (await client.get("/openapi.json")).json()["paths"]
    assert me == {"user_id": second["user_id"], "name": None, "staff": False, "approver": False}
    assert me["user_id"].startswith("visitor:")


async def test_a_bad_token_is_refused_and_never_reaches_the_other_auth(monkeypatch):
    async with calling(app_with(SECRET, auth)) as client, calling(app_with(SECRET * 2)) as other:
        ada, bob = await new_visitor(client), await new_visitor(client)
        forged = ada["token"].replace(ada["user_id"], bob["user_id"])
        for token in (forged, ada["user_id"], (await new_visitor(other))["token"]):
            assert failure(await client.get("/me", headers=signed(token)))[0] == 401
        assert (await client.get("/me", headers=signed("maria"))).json()["staff"]
        later = time.time() + 31 * 86400
        monkeypatch.setattr(time, "time", lambda: later)
        assert failure(await client.get("/me", headers=signed(ada["token"])))[0] == 401


async def test_new_visitors_are_limited_for_each_address_and_in_all():
    app, statuses = app_with(SECRET, max_per_address=2, max_per_minute=4), []
    # The addresses are only labels in the ASGI scope. No socket is opened.
    for address in ["2001:db8::1", "2001:db8::2", "2001:db8::3", *(f"192.0.2.{n}" for n in "123")]:
        async with calling(app, address) as client:
            statuses.append((response := await client.post("/visitors")).status_code)
    assert statuses == [200, 200, 429, 200, 200, 429]
    assert 1 <= int(response.headers["retry-after"]) <= 61


async def test_a_visitors_tenant_is_signed_into_the_token():
    agent, seen = Desk().agent, []
    by_header = visitors(SECRET, tenant=lambda request: request.headers.get("x-shop"))
    app = create_app(lambda identity: seen.append(identity.tenant) or agent, auth=by_header)
    async with calling(app) as client:
        assert failure(await client.post("/visitors"))[0] == 403
        visitor = await new_visitor(client, headers={"X-Shop": "acme.example"})
        await client.get("/me", headers=signed(visitor["token"], x_shop="other"))
    assert seen == ["acme.example"]


@pytest.mark.parametrize("secret", ["", " ", None])
def test_a_missing_secret_is_an_error(secret):
    with pytest.raises(ConfigError, match="needs a secret"):
        visitors(secret)


async def test_only_allowed_origins_may_call_and_never_with_cookies():
    async def preflight(origin):
        asked = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return (await client.options("/conversations/chat/messages", headers=asked)).headers

    async with calling(Desk().app(allowed_origins=["https://Shop.example:443/"])) as client:
        allowed, other = (
            await preflight("https://shop.example"),
            await preflight("https://x.example"),
        )
    assert allowed["access-control-allow-origin"] == "https://shop.example"
    assert "access-control-allow-credentials" not in allowed
    assert "access-control-allow-origin" not in other


@pytest.mark.parametrize("origin", ["shop.example", "https://shop.example/help", "https://*.x.com"])
def test_what_is_not_an_origin_is_an_error(origin):
    with pytest.raises(ConfigError, match="not an origin"):
        Desk().app(allowed_origins=[origin])


async def test_the_script_needs_no_credentials_and_is_compressed_and_cached():
    async with calling(Desk().app()) as client:
        first = await client.get("/chat.js")
        again = await client.get("/chat.js", headers={"If-None-Match": first.headers["etag"]})
    assert first.num_bytes_downloaded <= 60_000 < len(first.content)
    assert again.status_code == 304
