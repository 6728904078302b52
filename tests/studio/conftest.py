"""A studio on loopback, an HTTP client for it, and tabs in real Chromium."""

import asyncio
import contextlib
import json

import aiohttp
import pytest
import pytest_asyncio
from yarl import URL

from examples.triage import desk
from shirube import GraphRuntime
from shirube.studio.context import StudioContext
from shirube.studio.launching import serving
from shirube.testing import ScriptedProvider
from tests.frontend.conftest import browser, check_accessibility  # noqa: F401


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


class Window:
    """A studio, and tabs of one browser profile that show it."""

    def __init__(self, profile, stack):
        self._profile, self._stack = profile, stack
        self._server = contextlib.AsyncExitStack()
        stack.push_async_callback(self.stop)
        self.signals = []

    def signal(self):
        """An event for a tool or a model to wait for. The end of the test sets it too."""
        self.signals.append(asyncio.Event())
        return self.signals[-1]

    async def start(self, agent=None, at="", port=0, **options):
        """Serve an agent or a `store`, and give a tab that is `at` a page's address."""
        if agent and agent.graph:
            self._stack.push_async_callback(agent.graph.stop)
        self.url = await self._server.enter_async_context(
            serving(StudioContext.of(agent, **options), port)
        )
        return await self.tab(at)

    async def tab(self, at=""):
        page = await self._profile.new_page()
        await page.goto(f"{self.url}#{at}")
        return page

    async def stop(self):
        for signal in self.signals:
            signal.set()
        await self._server.aclose()


@pytest_asyncio.fixture(loop_scope="module")
async def window(browser):  # noqa: F811
    """It fails the test if a script throws, breaks the page's policy or asks another host."""
    faults = []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request):
        if URL(request.url).host != "127.0.0.1":
            faults.append(request.url)

    async with contextlib.AsyncExitStack() as stack:
        size = {"width": 1360, "height": 860}
        profile = await browser.new_context(viewport=size, reduced_motion="reduce")
        profile.on("weberror", lambda failure: faults.append(failure.error))
        profile.on("console", on_console)
        profile.on("request", on_request)
        window = Window(profile, stack)
        stack.push_async_callback(profile.close)
        yield window
    assert not faults
