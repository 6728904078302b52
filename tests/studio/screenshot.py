"""Takes the README's picture of the studio: `python -m tests.studio.screenshot`.

The run is the support desk's. Its model is a script, which also sets the times and the tokens.
Reduce the file to 256 colours before you commit it.
"""

import asyncio
import re
import shutil
import tempfile
from pathlib import Path

from playwright.async_api import async_playwright

from examples.support import desk
from shirube import GraphRuntime, ModelError, Usage
from shirube.studio.context import StudioContext
from shirube.studio.launching import serving
from shirube.testing import Reply, ScriptedProvider, call
from tests.support import needs

PICTURE = needs.ROOT / "docs" / "images" / "studio.png"


def look_up(request):
    email = re.search(r"\[EMAIL_\w+\]", " ".join(message.text for message in request.messages))[0]
    return Reply(calls=[call("find_orders", email=email)], delay=0.6, usage=Usage(702, 31))


REPLIES = [
    Reply(calls=[call("transfer_to_billing")], delay=0.48, usage=Usage(612, 14)),
    Reply(delay=0.17, error=ModelError("Too many requests", kind="rate_limit", retry_after=0.2)),
    look_up,
    Reply(calls=[call("refund", order_id="A-9")], delay=0.53, usage=Usage(790, 19)),
    Reply("I found order A-9, and asked for its refund.", delay=0.74, usage=Usage(845, 12)),
]


async def main(folder):
    model = ScriptedProvider(REPLIES)
    model.vendor = "openai"  # For its prices.
    graph = GraphRuntime(extractor="rules")
    agent = desk.build(Path(folder, "desk.db"), graph, None, provider=model)
    async with serving(StudioContext.of(agent)) as url, async_playwright() as driver:
        prompt = "My kettle arrived broken. Please refund it. I am ada@example.com"
        result = await agent.run(prompt, user_id="ada", session_id="chat_9", approval="defer")
        browser = await driver.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        size = {"width": 1320, "height": 820}
        page = await browser.new_page(viewport=size, device_scale_factor=1.5)
        await page.goto(f"{url}#run?id={result.run_id}")
        await page.get_by_role("button", name="turn 3").click()
        await page.get_by_label("Its reply").get_by_text("refund(").wait_for()
        await page.screenshot(path=PICTURE)
        await browser.close()
        await graph.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
