"""The staff's inbox in a real browser, with a customer in another."""

import re

import pytest

from tests.frontend.actions import click, expect, log, same_as_a_fresh_load, say
from tests.serve.desk import Chat, said

pytestmark = pytest.mark.asyncio(loop_scope="module")


def queue(page):
    return page.get_by_role("navigation", name="Queue")


async def test_staff_take_over_reply_and_hand_back(site, check_accessibility):
    maria, noor = await site.open("/inbox", "maria"), await site.open("/inbox", "noor")
    await expect(queue(maria)).to_have_text("Nobody is waiting.")
    customer = await site.open()
    await say(customer, "<b>Help</b>")
    await expect(log(customer)).to_contain_text("Heard:")
    await click(customer, "Talk to a person")
    await expect(customer.get_by_role("status")).to_contain_text("Waiting for a person")
    await expect(maria).to_have_title("(1) Inbox")
    for page in (maria, noor):
        await queue(page).get_by_role("button", name=re.compile(r"Visitor \w+ \d+ sec")).click()
    await expect(log(maria).locator(".user .bubble")).to_have_text("<b>Help</b>")

    await click(noor, "Take over")
    await click(maria, "Take over from noor")
    await expect(noor.get_by_role("button", name="Take over from maria")).to_be_visible()
    await expect(noor.get_by_role("textbox", name="Reply")).to_be_hidden()
    await say(maria, "Hello, I can help.", box="Reply")
    await expect(customer.locator(".message.staff")).to_contain_text("MariaHello, I can help.")
    await expect(customer.get_by_role("status")).to_contain_text("You are talking to Maria")
    await same_as_a_fresh_load(customer)
    await say(customer, "Thank you")
    await expect(log(maria)).to_contain_text("Thank you")
    await maria.reload()
    await expect(log(maria)).to_contain_text("Thank you")
    await check_accessibility(maria, "html")

    await click(maria, "Hand back")
    for page in (maria, noor):
        await expect(queue(page)).to_have_text("Nobody is waiting.")
        await expect(log(page)).to_have_text("This conversation is back with the assistant.")
    await expect(customer.get_by_role("status")).to_be_empty()


async def test_an_approval_stands_beside_its_conversation_and_only_its_outcome_is_claimed(site):
    ada = Chat(site.client, "ada")
    await ada.ask("call refund")
    maria = await site.open("/inbox", "maria", viewport={"width": 360, "height": 640})
    await queue(maria).get_by_role("button", name="ada").click()
    await expect(log(maria)).to_contain_text("call refund")
    await expect(queue(maria)).to_be_hidden()

    await maria.route("**/approvals/*", lambda route: route.abort(), times=1)
    await click(maria, "Approve")
    await expect(maria.get_by_text("may or may not have been done")).to_be_visible()
    await click(maria, "Approve")
    await expect(maria.get_by_text("You approved Refund, and it ran.")).to_be_visible()
    assert "Refunded A-9." in said(await ada.read())[-1] and len(site.desk.effects) == 1

    await maria.context.set_offline(True)
    await expect(maria.get_by_text("may be out of date")).to_be_visible()


async def test_a_bearer_token_signs_in_and_an_approver_reads_no_conversation(site):
    await Chat(site.client, "ada").ask("call refund")
    page = await site.open("/inbox")
    await page.get_by_label("Access token").fill("ada")
    await click(page, "Sign in")
    await expect(page.get_by_text("neither staff nor an approver")).to_be_visible()
    await page.get_by_label("Access token").fill(" Bearer omar ")
    await click(page, "Sign in")
    await queue(page).get_by_role("button", name="ada").click()
    await expect(page.get_by_role("group", name="Needs approval")).to_contain_text("A-9")
    await expect(log(page)).not_to_contain_text("call refund")
    await click(page, "Deny")
    await expect(page.get_by_text("You denied Refund.")).to_be_visible()
    assert not site.desk.effects
