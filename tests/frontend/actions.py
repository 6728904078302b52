"""What a person does on the pages, and sees there."""

import pytest

expect = pytest.importorskip("playwright.async_api").expect


async def say(page, text, box="Message"):
    await page.get_by_role("textbox", name=box, exact=True).fill(text)
    await page.keyboard.press("Enter")


async def click(page, name):
    await page.get_by_role("button", name=name, exact=True).last.click()


def log(page):
    return page.get_by_role("log")


async def shows(page, *texts):
    """The transcript is exactly these messages after its greeting, and nothing is under way."""
    await expect(page.locator(".typing, .unsent")).to_have_count(0)
    await expect(log(page).locator(".bubble, .notice")).to_have_text(
        ["Hello! How can I help?", *texts]
    )


async def same_as_a_fresh_load(page):
    fresh = await page.context.new_page()
    await fresh.goto(page.url)
    await expect(fresh.locator(".panel")).to_have_text(await page.locator(".panel").evaluate(_TEXT))
    await fresh.close()


# What was said aloud is not part of what is shown.
_TEXT = """(panel) => {
  panel.querySelector("[aria-live=polite]").replaceChildren();
  return panel.textContent;
}"""
