"""Makes docs/images/chat.png from the example's desk: python -m tests.frontend.screenshot"""

import contextlib
import tempfile

from playwright.sync_api import sync_playwright

from tests.cli.program import started
from tests.support import needs

EXAMPLE = needs.ROOT / "examples/support"
DEV = "dev", str(EXAMPLE / "agent.py"), "--page", str(EXAMPLE / "index.html"), "--port", "0"
TURNS = {
    "How long do I have to return an item?": "the postage is on us",
    "Refund order A-9": "I will go ahead",
}

with (
    tempfile.TemporaryDirectory() as folder,
    contextlib.chdir(folder),
    started(*DEV, OPENAI_API_KEY="") as desk,
    sync_playwright() as driver,
):
    browser = driver.chromium.launch(executable_path=needs.program("chromium"))
    page = browser.new_page(viewport={"width": 480, "height": 784})
    page.goto(desk.stdout.readline().split()[-1])
    for prompt, answer in TURNS.items():
        page.get_by_role("textbox", name="Message").fill(prompt)
        page.keyboard.press("Enter")
        page.locator("[part~=panel]").get_by_text(answer).first.wait_for()
        page.get_by_role("button", name="Stop the answer").wait_for(state="hidden")
    page.get_by_role("textbox", name="Message").blur()
    page.locator("shirube-chat").screenshot(path=needs.ROOT / "docs/images/chat.png")
