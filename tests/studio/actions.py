"""What a person does in the studio, and an agent whose refunds wait for the test."""

import pytest

from shirube import Agent, tool
from shirube.testing import ScriptedProvider, call

expect = pytest.importorskip("playwright.async_api").expect

ADA = {"user_id": "ada", "session_id": "chat"}
ADAS_CHAT = "chat?user=ada&id=chat"
ASK = (call("refund", order_id="A-9"), "I have asked.")


async def say(page, text, user=None):
    if user:
        await page.get_by_label("User", exact=True).fill(user)
        await page.keyboard.press("Enter")
        await expect(page.locator("studio-chat")).to_have_attribute("user-id", user)
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


async def visit(page, name):
    await page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(name)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def after(signal, reply):
    """A model's reply that comes once `signal` is set."""

    async def wait(_):
        await signal.wait()
        return reply

    return wait


def refunds(folder, *replies, signal=None, **options):
    """An agent, and the list of what it has refunded."""
    refunded = []

    @tool(require_approval=True)
    async def refund(order_id: str) -> str:
        """Refund an order."""
        if signal:
            await signal.wait()
        if order_id == "B-7":
            raise LookupError("The bank refused the refund.")
        refunded.append(order_id)
        return f"Refunded {order_id}."

    model = ScriptedProvider(replies)
    return Agent("desk", provider=model, tools=[refund], store=folder / "s.db", **options), refunded
