"""Real Chromium, a desk behind a server, and a shop's page on another origin."""

import contextlib
import json

import pytest
import pytest_asyncio
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from yarl import URL

from shirube.serve import visitors
from tests.serve.desk import Desk, auth
from tests.serve.shop import serving
from tests.support import needs

AXE = needs.ROOT / "tests/node/node_modules/axe-core/axe.min.js"
HOSTILE_STYLES = "* { color: red !important; font: italic 40px serif; } button { display: none }"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    chromium = needs.program("chromium")
    playwright = pytest.importorskip("playwright.async_api")
    playwright.expect.set_options(timeout=30_000)
    async with playwright.async_playwright() as driver:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await driver.chromium.launch(executable_path=chromium, args=[only_loopback])
        yield browser
        await browser.close()


class Site:
    """The test fails if a script throws, breaks its page's policy or asks another host."""

    def __init__(self, browser, stack):
        self.faults, self.port = [], 0
        self._browser, self._stack, self._server = browser, stack, contextlib.AsyncExitStack()

    async def start(self, desk):
        """Serve `desk`, at the same address as before if it was served."""
        if not self.port:
            routes = [Route("/", self._shop_page), Route("/shop.css", self._shop_styles)]
            shop = await self._stack.enter_async_context(serving(Starlette(routes=routes)))
            self.shop_url = str(shop.base_url)
            self._stack.push_async_callback(self.stop)
        self.desk = desk
        self.app = desk.app(
            auth=visitors("a secret that is only for tests", auth), allowed_origins=[self.shop_url]
        )
        self.client = await self._server.enter_async_context(serving(self.app, self.port))
        self.url, self.port = str(self.client.base_url), self.client.base_url.port

    async def stop(self):
        self.desk.go.set()
        await self.app.drain()
        await self._server.aclose()

    async def open(self, path="/chat", name=None, **options):
        """A page in a new browser profile. With `name`, it has that person's cookie."""
        context = await self._browser.new_context(**{"reduced_motion": "reduce"} | options)
        self._stack.push_async_callback(context.close)
        context.on("weberror", lambda failure: self.faults.append(failure.error))
        context.on("console", self._on_console)
        context.on("request", self._on_request)
        if name:
            await context.add_cookies([{"name": "name", "value": name, "url": self.url}])
        page = await context.new_page()
        await page.goto(str(URL(self.url).join(URL(path))))
        return page

    async def open_shop(self, attributes="", dir="ltr", **options):
        """The element on a page of another origin, with a strict policy and styles of its own."""
        return await self.open(
            URL(self.shop_url) % {"attributes": attributes, "dir": dir}, **options
        )

    def _shop_page(self, request):
        query = request.query_params
        html = (
            f'<!doctype html><html lang="en" dir="{query["dir"]}"><title>Shop</title>'
            '<meta name="viewport" content="width=device-width">'
            '<link rel="icon" href="/shop.css"><link rel="stylesheet" href="/shop.css">'
            f'<script src="{self.url}/chat.js" defer></script>'
            f"<main><h1>Shop</h1><shirube-chat {query['attributes']}></shirube-chat></main>"
        )
        policy = (
            f"default-src 'none'; style-src 'self'; img-src 'self'; script-src {self.url}; "
            f"connect-src {self.url}; require-trusted-types-for 'script'; trusted-types dompurify"
        )
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    def _shop_styles(self, request):
        return Response(HOSTILE_STYLES, media_type="text/css")

    def _on_console(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _on_request(self, request):
        if URL(request.url).host != "127.0.0.1":
            self.faults.append(request.url)


@pytest_asyncio.fixture(loop_scope="module")
async def site(browser, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        site = Site(browser, stack)
        await site.start(Desk(tmp_path / "desk.db"))
        yield site
    assert not site.faults


@pytest.fixture
def check_accessibility():
    """A function that has axe look at a page's element, in light and in dark."""
    if not AXE.exists():
        pytest.skip("needs axe-core: npm install --prefix tests/node")

    async def check(page, element="shirube-chat"):
        await page.evaluate(AXE.read_text("utf-8"))
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            report = await page.evaluate("(name) => axe.run(name, { preload: false })", element)
            serious = [v for v in report["violations"] if v["impact"] in ("serious", "critical")]
            assert report["passes"] and not serious, json.dumps(serious, indent=1)

    return check
