"""The example's whole story with no key, under `shirube dev` and as the app that it deploys."""

import asyncio
import contextlib
import importlib
import re
import signal
import socket
import sys

import aiohttp
import pytest
from yarl import URL

from shirube import Store
from tests.cli.program import refusal, shirube, started
from tests.serve.shop import serving
from tests.support import needs
from tests.support.vendor import FakeVendor

EXAMPLE = needs.ROOT / "examples/support"
DEV = "dev", str(EXAMPLE / "agent.py"), "--page", str(EXAMPLE / "index.html"), "--port", "0"


@contextlib.contextmanager
def desk():
    """The addresses of the page, the inbox and the studio."""
    with started(*DEV) as process:
        yield [URL(process.stdout.readline().split()[-1]) for _ in range(3)]
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    stand_in, how_to_stop = errors.splitlines()
    assert "keyword matching stands in for a model" in stand_in and "Ctrl-C" in how_to_stop
    assert process.returncode == 0


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def new_visitor(http, url):
    return bearer((await (await http.post(url / "visitors", json={})).json())["token"])


async def assert_only_staff_see_the_inbox(http, url, token):
    customer, visitor = await new_visitor(http, url), await new_visitor(http, url)
    chat = url / "conversations/chat"
    await http.post(chat / "messages", json={"prompt": "Hello"}, headers=customer)
    await http.post(chat / "escalate", json={"reason": "It leaks."}, headers=customer)
    seen = []
    for caller in ({}, bearer("wrong"), visitor, bearer(token)):
        page = await http.get(url / "inbox", headers=caller)
        queue = await http.get(
            url / "conversations", params={"status": "escalated"}, headers=caller
        )
        seen.append((page.status, "It leaks." in await queue.text()))
    assert seen == [(401, False), (401, False), (403, False), (200, True)]


async def test_a_visitor_is_not_staff_and_stays_the_same_after_a_restart():
    async with aiohttp.ClientSession() as http:
        with desk() as (page, inbox, studio):
            assert {page.host, inbox.host, studio.host} == {"127.0.0.1"}
            await assert_only_staff_see_the_inbox(http, page, inbox.fragment.removeprefix("token="))
            visitor = await new_visitor(http, page)
            assert (await http.get(studio.origin() / "api/runs", headers=visitor)).status == 401
            assert (await http.get(page, headers={"Host": "shop.example"})).status == 400
        with desk() as (page, _, _):
            assert (await http.get(page / "me", headers=visitor)).status == 200


async def test_the_app_to_deploy_has_the_page_and_keeps_the_inbox_for_staff(monkeypatch):
    example = importlib.import_module("agent")
    monkeypatch.setattr(example, "agent", example.agent.replace(store=Store()))
    monkeypatch.setenv("VISITOR_SECRET", "a secret that is only for tests")
    monkeypatch.setenv("STAFF_TOKEN", "staff-token")
    app = importlib.import_module("app").app
    del sys.modules["app"]
    async with serving(app) as client, aiohttp.ClientSession() as http:
        url = URL(str(client.base_url))
        assert "<shirube-chat" in await (await http.get(url)).text()
        await assert_only_staff_see_the_inbox(http, url, "staff-token")


async def test_the_whole_story_can_be_played_in_one_browser():
    chromium = needs.program("chromium")
    playwright = pytest.importorskip("playwright.async_api")
    async with playwright.async_playwright() as driver:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await driver.chromium.launch(executable_path=chromium, args=[only_loopback])
        profile = await browser.new_context()
        chat, inbox, studio = pages = [await profile.new_page() for _ in range(3)]

        async def press(page, name):
            await page.get_by_role("button", name=name).first.click()

        async def say(text, answer):
            await chat.get_by_role("textbox", name="Message").fill(text)
            await chat.keyboard.press("Enter")
            await shown(answer)

        async def shown(text):
            await chat.locator("[part~=panel]").get_by_text(text).first.wait_for()

        with desk() as addresses:
            await asyncio.gather(*(p.goto(str(a)) for p, a in zip(pages, addresses, strict=True)))
            await studio.get_by_text("Say something to support").wait_for()
            await say("How long do I have to return an item?", "within 30 days")
            await chat.get_by_label(re.compile("Source 1: Returns")).first.wait_for()

            await say("Refund order A-9", "I will go ahead")
            await press(chat, "Confirm")
            await press(inbox, "Visitor")
            await press(inbox, "Approve")
            await shown("Order A-9 is refunded.")

            await say("I live in Lisbon", "noted that")
            await say("I want to talk to a person", "Waiting for a person")
            await press(inbox, "Take over")
            await inbox.get_by_role("textbox", name="Reply").fill("How can I help you?")
            await inbox.keyboard.press("Enter")
            await shown("How can I help you?")
            await press(inbox, "Hand back")
            await shown("The assistant is back")

            await press(chat, "New conversation")
            await say("Where do I live?", "You told me: “I live in Lisbon”")
        await browser.close()


def test_a_taken_port_and_a_missing_page_are_one_line():
    assert "no file shop.html" in refusal("dev", "shop.py", "--page", "shop.html")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "already in use" in refusal("dev", "shop.py", "--port", port, code=1)


def test_with_a_key_the_example_asks_the_vendor():
    with FakeVendor() as vendor:
        vendor.script("It is $5 [1].")
        done = shirube("run", DEV[1], "What does shipping cost?", "-u", "ada", **vendor.environ)
    assert [sent.model for sent in vendor.requests] == ["gpt-6-luna"] and not vendor.rejected
    assert "shipping.md" in done.stderr and "stands in" not in done.stderr
