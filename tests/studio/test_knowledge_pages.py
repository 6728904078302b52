"""Knowledge, Evals and tenants, and every page for a screen reader and a phone."""

import re

import pytest

from shirube import Agent
from shirube.evals import Case, Report, evaluate, load, says
from shirube.store import Store
from shirube.testing import ScriptedProvider
from tests.studio.actions import ADA, ADAS_CHAT, ASK, button, expect, refunds, say, visit

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture
def help_folder(tmp_path):
    folder = tmp_path / "help"
    folder.mkdir()
    (folder / "returns.md").write_text("# Returns\n\nReturn any kettle within 30 days.")
    (folder / "staff.md").write_text("---\naudience: staff\n---\n# Margins\n\nA kettle earns 40%.")
    (folder / "empty.md").write_text("")
    return folder


async def test_documents_a_search_the_gaps_and_a_runs_citations(window, tmp_path, help_folder):
    replies = "Within 45 days [1]. Ask us [7].", "I do not know."
    agent, _ = refunds(tmp_path, *replies, knowledge=help_folder)
    page = await window.start(agent, ADAS_CHAT)
    await say(page, "When can I return a kettle?")
    await expect(page.locator(".sources")).to_contain_text("Returns")
    await page.get_by_role("link", name="Open run").click()
    passages = page.get_by_label("Passages").get_by_role("listitem")
    await expect(passages).to_contain_text(
        ["made up", re.compile("returns.md.*cited.*Not in the passages: 45.*within 30 days", re.S)]
    )

    await agent.run("Do you ship to Iceland?", user_id="bob")
    await visit(page, "Knowledge")
    documents = page.get_by_label("Documents", exact=True).get_by_role("listitem")
    await expect(documents).to_contain_text(
        [re.compile("empty.md.*no text", re.S), "returns.md", "restricted"]
    )
    await expect(page.get_by_label("Gaps").get_by_role("link")).to_have_text(
        ["Do you ship to Iceland?"]
    )
    found = page.get_by_label("Trial search").get_by_role("listitem")
    await page.get_by_label("A question to try").fill("kettle")
    for audience, count in (("", 1), ("staff, vip", 2)):
        await page.get_by_label("Audiences").fill(audience)
        await page.keyboard.press("Enter")
        await expect(found).to_have_count(count)

    (help_folder / "shipping.md").write_text("# Shipping\n\nWe ship a kettle to Iceland.")
    await button(page, "Sync now").click()
    await expect(page.get_by_role("status")).to_contain_text("Added 1,")
    await expect(found).to_have_count(3)
    await page.get_by_label("Filter documents").fill("SHIP")
    await expect(documents).to_have_text([re.compile("shipping.md")])


async def test_a_report_against_its_baseline_and_a_chat_saved_as_a_case(
    window, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    agent, _ = refunds(tmp_path, *ASK)
    page = await window.start(agent, ADAS_CHAT)
    dialog = page.get_by_role("dialog")
    await button(page, "Save as a case").click()
    await expect(dialog).to_contain_text("nothing to save yet")
    await page.keyboard.press("Escape")
    await agent.run("Refund A-9 for ada@example.com", approval="defer", **ADA)
    for outcome in ("Saved as evals/first-refund.yaml", "already exists"):
        await button(page, "Save as a case").click()
        await expect(dialog).to_contain_text("A-9")
        await dialog.get_by_label("The case's name").fill("First refund")
        await button(dialog, "Save").click()
        await expect(dialog).to_contain_text(outcome)
        await page.keyboard.press("Escape")
    [case] = load("evals")
    assert case.name == "First refund" and "ada@example.com" not in case.to_yaml()

    await visit(page, "Evals")
    await expect(page.get_by_role("main")).to_contain_text("No reports yet")
    cases = [Case(f"case {n}", ["Hi"], expect=[says("sorry" if n else "hello")]) for n in range(6)]
    report = await evaluate(
        Agent("desk", provider=ScriptedProvider(lambda _: "Hello.")), cases, trials=3
    )
    report.save("evals/today.json")
    Report.from_outcomes({case.name: [True] * 3 for case in cases}).save("baseline.json")
    (tmp_path / "package.json").write_text("{}")
    await page.reload()
    await expect(page.get_by_label("Verdict")).to_contain_text(
        re.compile("Worse.*−83.3 points", re.S)
    )
    await expect(page.locator(".cases summary").last).to_contain_text("case 0")
    await page.locator(".cases summary").first.click()
    await expect(page.locator(".cases [open]")).to_contain_text(
        re.compile("fell.*0 of 3.*sorry.*Hello", re.S)
    )
    await page.get_by_role("combobox", name="Baseline").select_option("none")
    await expect(page.get_by_role("region", name="Report")).to_contain_text("17%")
    await expect(page.get_by_label("Verdict")).to_have_count(0)


async def test_a_tenant_has_its_own_chat_runs_and_users(window, tmp_path):
    store = Store(tmp_path / "s.db")
    agent = Agent("desk", provider=ScriptedProvider(lambda _: "Noted."), store=store, memory=True)
    await agent.run("In the root", **ADA)
    await agent.replace(store=store.tenant("Café & Co")).run("In the café", **ADA)
    page = await window.start(agent, "runs")
    await expect(page.locator("tbody a")).to_have_text(["In the root"])
    await page.get_by_label("Tenant").select_option("Café & Co")
    await expect(page.locator("tbody a")).to_have_text(["In the café"])
    await page.locator("tbody a").click()
    await page.get_by_role("link", name="Open chat").click()
    await say(page, "Again")
    await expect(page.locator(".assistant .bubble")).to_have_count(2)
    await page.reload()
    await expect(page.locator(".user .bubble")).to_have_text(["In the café", "Again"])
    assert len(await store.runs.list()) == 1

    await page.goto(f"{window.url}&tenant=Typo")
    await expect(page.get_by_role("main")).to_contain_text("no tenant 'Typo'")
    await page.get_by_role("link", name="Leave this tenant").click()
    await expect(page.get_by_label("Tenant")).to_have_value("")
    assert await store.tenants() == ["Café & Co"]

    await page.clock.install()
    await page.get_by_label("Tenant").select_option("Café & Co")
    await expect(page.get_by_role("main")).to_contain_text("In the café")
    await store.drop_tenant("Café & Co")
    async with page.expect_response("**/api/tenants"):
        await page.clock.run_for(15_000)
    await expect(page.get_by_role("main")).to_contain_text("has been dropped")
    await expect(page.get_by_label("Tenant").locator("option")).to_have_count(2)


async def test_every_page_suits_a_screen_reader_and_a_phone(
    window, tmp_path, help_folder, check_accessibility
):
    agent, _ = refunds(tmp_path, *ASK, knowledge=help_folder, memory=True)
    result = await agent.run(f"Refund my kettle {'x' * 300}", approval="defer", **ADA)
    Report.from_outcomes({"y" * 200: [True, False]}).save(tmp_path / "report.json")
    page = await window.start(agent, "runs", evals=tmp_path)
    await page.set_viewport_size({"width": 360, "height": 700})
    for address, text in {
        ADAS_CHAT: "needs approval",
        f"run?id={result.run_id}": "Passages",
        "approvals": "needs approval",
        "users?id=ada": "Continue",
        "knowledge": "returns.md",
        "evals": "1 of 2",
    }.items():
        await page.goto(f"{page.url.partition('#')[0]}#{address}")
        await expect(page.get_by_role("main").get_by_text(text).first).to_be_visible()
        overflow = "all => all.map(each => each.scrollWidth - each.clientWidth)"
        assert not any(await page.locator("html, .scroller, .transcript").evaluate_all(overflow))
        await check_accessibility(page, "body")
