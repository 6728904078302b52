"""A studio on loopback, an HTTP client for it, and a page in real Chromium."""

import contextlib
import json

import aiohttp
import pytest
from yarl import URL

from examples.support import desk
from shirube import GraphRuntime
from shirube.studio.context import StudioContext
from shirube.studio.launching import serving
from shirube.testing import ScriptedProvider
from tests.support import needs


class Client:
    def __init__(self, url, http):
        self.url, self.http, self.origin = url, http, URL(url).origin()
        self.headers = {"Authorization": f"Bearer {URL(url).query['token']}"}

    async def get(self, path, expect=200, **query):
        url = self.origin / "api" / path
        async with self.http.get(url, params=query, headers=self.headers) as response:
            assert response.status == expect, await response.text()
            return await response.json()

    def start(self, path, **body):
        return self.http.post(self.origin / "api" / path, json=body, headers=self.headers)

    async def post(self, path, expect=200, **body):
        """Each line of the reply."""
        async with self.start(path, **body) as response:
            assert response.status == expect, await response.text()
            return [json.loads(line) for line in (await response.read()).splitlines()]


@pytest.fixture
async def studio():
    """Starts a studio for an agent or a store, and gives a client of it."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(agent=None, store=None, deps=None):
            if agent and agent.graph:
                stack.push_async_callback(agent.graph.stop)
            url = await stack.enter_async_context(serving(StudioContext.of(agent, store, deps)))
            return Client(url, await stack.enter_async_context(aiohttp.ClientSession()))

        yield start


@pytest.fixture
def open_desk(tmp_path):
    """The example's support desk, with scripted models."""

    def build(*replies, spare=(), store=tmp_path / "desk.db"):
        graph, model = GraphRuntime(extractor="rules"), ScriptedProvider(replies)
        return desk.build(store, graph, ScriptedProvider(spare), provider=model), model

    desk.ORDERS["A-9"]["refunded"] = False
    yield build
    desk.ORDERS["A-9"]["refunded"] = False


@pytest.fixture
async def page():
    """It fails the test if a script throws, breaks the page's policy or asks another host."""
    chromium = needs.program("chromium")
    playwright = pytest.importorskip("playwright.async_api")
    playwright.expect.set_options(timeout=30_000)
    faults = []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request):
        if URL(request.url).host != "127.0.0.1":
            faults.append(request.url)

    async with playwright.async_playwright() as driver:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await driver.chromium.launch(executable_path=chromium, args=[only_loopback])
        page = await browser.new_page(viewport={"width": 1360, "height": 860})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", on_console)
        page.on("request", on_request)
        yield page
        await browser.close()
    assert not faults
