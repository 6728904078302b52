"""Takes the manual's pictures of the studio: `python -m tests.studio.screenshot`.

The runs are the triage example's. Its model is a script, which also sets the times and the tokens.
Reduce the files to 256 colours before you commit them.
"""

import asyncio
import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from playwright.async_api import async_playwright

from examples.triage import desk
from shirube import Agent, GraphRuntime, ModelError, Usage
from shirube.evals import Case, Report, evaluate, says
from shirube.studio.context import StudioContext
from shirube.studio.launching import serving
from shirube.testing import Reply, ScriptedProvider, call
from tests.support import needs

IMAGES = needs.ROOT / "docs" / "images"
RETURNS = "# Returns\n\nA kettle that arrives broken is refunded in full, within 5 working days."
ANSWER = "I found order **A-9**, and asked for its refund. It takes up to 5 working days [1]."
CASES = ["Broken kettle", "Late parcel", "Wrong size", "Opening hours", "Change of address"]


def look_up(request):
    email = re.search(r"\[EMAIL_\w+\]", " ".join(message.text for message in request.messages))[0]
    return Reply(calls=[call("find_orders", email=email)], delay=0.6, usage=Usage(702, 31))


REPLIES = [
    Reply(calls=[call("transfer_to_billing")], delay=0.48, usage=Usage(612, 14)),
    Reply(delay=0.17, error=ModelError("Too many requests", kind="rate_limit", retry_after=0.2)),
    look_up,
    Reply(calls=[call("refund", order_id="A-9")], delay=0.53, usage=Usage(790, 19)),
    Reply(ANSWER, delay=0.74, usage=Usage(845, 12)),
]


async def write_reports():
    expected = ["refund", "sorry", "exchange", "help", "help"]
    cases = [Case(n, [f"{n}?"], expect=[says(e)]) for n, e in zip(CASES, expected, strict=True)]
    agent = Agent("triage", provider=ScriptedProvider(lambda _: "I am sorry. How can I help?"))
    (await evaluate(agent, cases, trials=8)).save("report.json")
    Report.from_outcomes({name: [True] * 8 for name in CASES}).save("baseline.json")


@contextlib.asynccontextmanager
async def studio():
    """In the current folder. Gives the agent, its run, a page and the studio's address."""
    Path("help").mkdir()
    Path("help/returns.md").write_text(RETURNS)
    await write_reports()
    model = ScriptedProvider(REPLIES)
    model.vendor = "openai"  # For its prices.
    graph = GraphRuntime(extractor="rules")
    agent = desk.build("desk.db", graph, None, provider=model).replace(knowledge="help")
    async with serving(StudioContext.of(agent)) as url, async_playwright() as driver:
        prompt = "My kettle arrived broken. Please refund it. I am ada@example.com"
        result = await agent.run(prompt, user_id="ada", session_id="chat_9", approval="defer")
        browser = await driver.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        size = {"width": 1320, "height": 820}
        yield agent, result, await browser.new_page(viewport=size, device_scale_factor=1.5), url
        await browser.close()
        await graph.stop()


async def main():
    async with studio() as (_, result, page, url):
        await page.goto(f"{url}#run?id={result.run_id}")
        await page.get_by_role("button", name="turn 3").click()
        await page.get_by_label("Its reply").get_by_text("refund(").wait_for()
        await page.screenshot(path=IMAGES / "studio.png")

        await page.get_by_role("link", name="Open chat").click()
        await page.get_by_role("button", name="Approve").wait_for()
        await page.screenshot(path=IMAGES / "studio-chat.png")

        await page.get_by_role("link", name="Evals").click()
        await page.locator(".cases summary").first.click()
        await page.screenshot(path=IMAGES / "studio-evals.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        asyncio.run(main())
