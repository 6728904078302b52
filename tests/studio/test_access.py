"""Only the studio's own page, with this launch's token, is answered."""

import io

import pytest

from shirube import Agent
from shirube.store import Store
from shirube.studio.app import create_app
from shirube.studio.context import StudioContext
from shirube.testing import ScriptedProvider


@pytest.fixture
async def client(studio):
    return await studio(Agent("plain", provider=ScriptedProvider([]), store=Store()))


async def status_of(client, path, headers, method="GET", **options):
    async with client.http.request(
        method, f"{client.origin}{path}", headers=headers, **options
    ) as response:
        return response.status


async def test_every_route_but_the_pages_files_needs_this_launchs_token(client, studio):
    other = await studio(store=Store())
    routes = [
        (route.method, route.resource.canonical)
        for route in create_app(StudioContext.of(None, Store()), "").router.routes()
        if route.name != "file"
    ]
    assert ("POST", "/api/forget") in routes
    for method, path in routes:
        for headers in ({}, other.headers, {"Authorization": "Bearer é"}):
            assert await status_of(client, path, headers, method) == 401, path
    assert await status_of(client, "/", {}) == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),  # A forwarded port.
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_host_and_origin_are_checked_even_with_the_token(client, headers, status):
    for path in ("/", "/api/runs"):
        assert await status_of(client, path, client.headers | headers) == status


async def test_only_the_pages_own_files_are_served(client):
    for path in ("/..%2Fapp.py", "/app.py", "/vendor/", "/api/nothing"):
        assert await status_of(client, path, client.headers) == 404


async def test_the_policy_allows_no_inline_code_and_no_framing(client):
    async with client.http.get(client.url) as response:
        policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and "*" not in policy


@pytest.mark.parametrize(
    ("path", "query", "cause"),
    [
        ("runs", {"min_cost": "nan"}, "min_cost"),
        ("runs", {"status": "fine"}, "status"),
        ("runs", {"user": "ada"}, "user"),
        ("activity", {"days": "100000"}, "days"),
        ("sent", {"id": "r", "step": "-1"}, "step"),
        ("user", {}, "user_id"),
        ("chat", {"user_id": "a\nb", "session_id": "s"}, "user_id"),
    ],
)
async def test_a_bad_parameter_is_named(client, path, query, cause):
    assert cause in (await client.get(path, 400, **query))["message"]


async def test_a_bad_body_is_refused(client):
    [empty] = await client.post("chat", 400, session_id="s", prompt=" ")
    assert "empty" in empty["message"]
    for body, status in ((b"{", 400), (b"[" * 10_000, 400), (io.BytesIO(b" " * 2**21), 413)):
        assert await status_of(client, "/api/chat", client.headers, "POST", data=body) == status
