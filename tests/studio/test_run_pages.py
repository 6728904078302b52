"""Runs, one run and Users say only what the store holds."""

import re
import time

import pytest

from shirube import Agent, GraphRuntime, Message, ModelError, Usage
from shirube.graph import Finding
from shirube.memory import LocalMemory
from shirube.store import Store
from shirube.store.records import RunRecord
from shirube.testing import Reply, ScriptedProvider, call
from tests.studio.actions import ADA, button, expect

pytestmark = pytest.mark.asyncio(loop_scope="module")


def priced(*replies):
    model = ScriptedProvider(replies)
    model.vendor = "openai"
    return {"provider": model, "model": "gpt-6-luna"}


async def test_the_chart_draws_only_what_it_counted_and_the_list_keeps_its_place(window):
    store, start = Store(), time.time() - 3600
    for n in range(700):
        status = "failed" if n < 40 else "completed"
        await store.runs._put(
            RunRecord(f"r{n}", "ada", "s", "a", start + n, "", f"Job {n}", status)
        )
    page = await window.start(store=store, at="runs?user_id=ada")
    figures = page.get_by_role("figure")
    await expect(figures.locator("b")).to_contain_text(["500", "0"])
    bars = figures.first.locator(".bars > div")
    assert await bars.count() == await bars.locator("i").count() > 1
    await page.get_by_label("Chart").select_option("24 hours")
    await expect(figures.locator("b")).to_contain_text(["700", "40"])

    last, listed = page.get_by_role("link", name="Job 650"), page.url
    for go_back in (page.go_back, page.locator(".top a").click):
        await last.evaluate("link => { link.scrollIntoView(); link.click(); }")  # In one frame.
        await expect(page.get_by_role("heading", level=1)).to_have_text("Job 650")
        await go_back()
        await expect(last).to_be_in_viewport()
        assert page.url == listed

    await page.route("**/api/activity*", lambda route: route.fulfill(status=500))
    await page.reload()
    await expect(page.get_by_role("alert")).to_contain_text("The charts could not be loaded")
    await expect(figures).to_have_count(0)

    await page.evaluate("document.querySelector('.brand').style.fontSize = '32px'")
    assert (await page.locator(".brand").bounding_box())["height"] < 64


async def test_each_attempt_and_consulted_agent_has_its_own_name_cost_and_request(window, tmp_path):
    def using(millions, **reply):
        return Reply(usage=Usage(millions * 100_000, 0), **reply)

    tax = Agent("tax", "Know the rates.", **priced(using(2, text="It is 23%.")))
    law = Agent("law", **priced(using(1, text="It is legal.")))
    asking = [call("ask_tax", input="Which rate?"), call("ask_law", input="Legal?")]
    replies = using(1, calls=asking), ModelError("no credit", kind="quota"), using(2, text="23%.")
    tools = [tax.as_tool(), law.as_tool()]
    agent = Agent("desk", tools=tools, store=tmp_path / "s.db", **priced(*replies))
    with pytest.raises(ModelError):
        await agent.run("What is the VAT?", run_id="r", **ADA)
    page = await window.start(agent, "run?id=r")
    step, rows = page.get_by_label("Step"), page.get_by_label("Waterfall").get_by_role("button")
    await expect(page.locator("[aria-pressed=true]")).to_contain_text(re.compile("failed.*turn 2"))
    await expect(step).to_contain_text("no credit")

    unit = (await agent.store.runs.get("r")).cost_usd / 4
    await agent.run("What is the VAT?", run_id="r", **ADA)
    await page.reload()
    for name, units in {"Attempt 1": 4, "Consult tax": 2, "Consult law": 1, "Attempt 2": 2}.items():
        shown = await rows.filter(has_text=name).locator(".figure").last.inner_text()
        assert float(shown.removeprefix("$")) == pytest.approx(units * unit, rel=0.06), name
    await rows.filter(has_text="tax, turn 1").click()
    await expect(step.get_by_label("Sent to the model").get_by_role("listitem")).to_contain_text(
        ["Know the rates.", "Which rate?"]
    )


async def test_a_read_shows_its_own_source_and_a_note_links_to_its_run_and_can_go(window, tmp_path):
    model, graph = ScriptedProvider(lambda _: "Noted."), GraphRuntime(extractor="rules")
    agent = Agent("desk", provider=model, store=tmp_path / "s.db", memory=True, graph=graph)
    page = await window.start(agent, "users")
    await expect(page.get_by_role("main")).to_contain_text("No users yet")
    first = await agent.run("The blue kettle leaks.", user_id="ada")
    second = await agent.run("Which kettle leaks?", user_id="ada")
    await page.get_by_role("link", name="ada").click()  # With no reload.

    run = await window.tab(f"run?id={second.run_id}")
    await run.get_by_role("button", name="Search memory").click()
    await expect(run.get_by_label("Step")).to_contain_text("The blue kettle leaks.")
    await run.get_by_role("button", name="Read the graph").click()
    await expect(run.get_by_label("Step")).to_contain_text("It gave the model nothing.")
    await expect(run.get_by_label("Step")).not_to_contain_text("kettle")

    note = page.get_by_label("Memory").get_by_role("listitem").filter(has_text="blue kettle")
    await expect(note.get_by_role("link")).to_have_attribute("href", f"#run?id={first.run_id}")
    await page.get_by_label("A prompt to try").fill("blue kettle")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Recall")).to_contain_text("blue kettle leaks")
    await button(note, "Delete…").click()
    await button(page, "Delete note").click()
    await expect(note).to_have_count(0)
    await expect(page.get_by_label("Recall")).not_to_contain_text("blue kettle leaks")
    assert "blue" not in str(await agent.memory.notes(user_id="ada"))

    await agent.run("It rained all day long. " * 60 + "I live in Lisbon. Thanks.", user_id="ada")
    await graph.flush()
    await page.get_by_label("Facts", exact=True).get_by_role("button", name="Lisbon").click()
    await expect(page.get_by_role("blockquote")).to_have_text("I live in Lisbon.")
    third = await agent.run("Where do I live? Which kettle?", user_id="ada")
    await run.goto(run.url.replace(second.run_id, third.run_id))
    await run.get_by_role("button", name="Read the graph").click()
    await expect(run.get_by_label("Step")).to_contain_text("LIVES_IN Lisbon")
    await expect(run.get_by_label("Step")).not_to_contain_text("Relevant memory")


async def test_the_filter_finds_a_weak_fact_among_many(window):
    def extract(text):
        if text == "I may use Zig.":
            return [Finding("USES", "Zig", confidence=0.55)]
        return [Finding("USES", f"tool {text[6:-1]}x{n}", confidence=0.95) for n in range(10)]

    graph = GraphRuntime(extractor=extract)
    agent = Agent("desk", provider=ScriptedProvider([]), store=Store(), graph=graph)
    for text in ("I may use Zig.", *(f"I use {number}." for number in range(110))):
        await graph.add([Message("user", text)], "ada")
    await graph.flush()
    assert len(await graph.facts("ada")) > 1100
    page = await window.start(agent, "users?id=ada")
    facts = page.get_by_label("Facts", exact=True)
    await expect(facts.get_by_role("listitem")).to_have_count(80)
    await page.get_by_label("Filter facts").fill("uses zig")
    await expect(facts.get_by_role("listitem")).to_contain_text(["Zig"])


async def test_forgetting_shows_progress_and_claims_only_what_it_erased(window, tmp_path):
    erased, memory = window.signal(), LocalMemory(tmp_path / "memory.db")

    class Slow(Store):
        async def forget(self, user_id):
            await erased.wait()
            await super().forget(user_id)

    store = Slow(tmp_path / "s.db")
    agent = Agent("desk", provider=ScriptedProvider(["Noted."]), store=store, memory=memory)
    await agent.run("The blue kettle leaks.", **ADA)
    page = await window.start(store=store, at="users?id=ada")
    await button(page, "Forget…").click()
    await button(page, "Forget this user").click()
    await expect(page.get_by_role("dialog").get_by_role("progressbar")).to_be_visible()
    other = await window.tab("users?id=ada")
    await expect(other.get_by_role("progressbar")).to_be_visible()
    erased.set()
    await expect(page.get_by_role("main")).to_contain_text(
        re.compile("erased from this store.*kept elsewhere is not touched", re.S)
    )
    assert await store.users() == [] and await memory.notes(user_id="ada")
