"""No trial has a side effect, or meets any other's data."""

import asyncio
import re

import pytest

from shirube import Agent, Knowledge, Store
from shirube.evals import Case, called, cites, escalated, evaluate, says
from shirube.middleware import Limit
from shirube.sessions import FileSession
from shirube.testing import call
from tests.evals.shop import Shop, model, obey, order
from tests.mcp.peers import Plain

REFUND = order("refund", order_id="9")


class Toolset:
    def __init__(self, *tools):
        self._tools = tools

    def tools(self, ctx):
        return self._tools


class AddsTools(Toolset):
    tools = None

    def prepare(self, ctx, call):
        return call.replace(tools=[*call.tools, *self._tools])


class Writes:
    """Notes the store of each run."""

    def __init__(self):
        self.stores = []

    async def after_run(self, ctx, result):
        await asyncio.sleep(0.01)
        self.stores.append(ctx.run.store)


def clerk(shop, **options):
    def reply(request):
        return (
            obey(request) if request.messages[-1].role == "tool" else call("refund", order_id="9")
        )

    return shop.agent("clerk", provider=model(reply), **options)


ASK = order("ask_clerk", input="Refund it")
ROUTES = {
    "own": lambda shop: ({}, REFUND),
    "toolset": lambda shop: ({"tools": [Toolset(shop.refund)]}, REFUND),
    "middleware": lambda shop: ({"tools": [], "middleware": [AddsTools(shop.refund)]}, REFUND),
    "specialist": lambda shop: (
        {
            "tools": [],
            "handoffs": [
                shop.agent("clerk", provider=model([call("refund", order_id="9"), "Done."] * 3))
            ],
        },
        "transfer_to_clerk",
    ),
    "consulted": lambda shop: ({"tools": [clerk(shop).as_tool()]}, ASK),
    "said to read": lambda shop: ({"tools": [clerk(shop).as_tool(read_only=True)]}, ASK),
    "consulted by toolset": lambda shop: ({"tools": [Toolset(clerk(shop).as_tool())]}, ASK),
}


@pytest.mark.parametrize("route", ROUTES)
async def test_a_tool_with_effects_runs_only_if_it_is_live(route):
    shop = Shop(idempotent=True)
    options, turn = ROUTES[route](shop)
    agent, expect = shop.agent(**options), [called("refund", order_id="9")]
    report = await evaluate(agent, [Case("a", turn)])
    assert "a stub for refund, or its name in live=" in report.trials[0].explain()
    stubbed = Case("a", turn, tools={"refund": "Done."}, expect=expect)
    (await evaluate(agent, [stubbed], live=["refund"])).assert_passed()
    assert not shop.ran
    (await evaluate(agent, [Case("a", turn, expect=expect)], live=["refund"])).assert_passed()
    assert shop.ran == [("refund", "9")]


async def test_an_mcp_tool_with_effects_runs_only_if_it_is_live(tmp_path):
    plain = Plain(tmp_path)
    async with Shop().agent(mcp=[plain.server]) as agent:
        await agent.run("Hello")
        names = [each.name for each in agent._spec.models.targets[0].provider.requests[0].tools]
        [name] = [each for each in names if each.endswith("delete")]
        case = Case("a", order(name, text="x"))
        assert not (await evaluate(agent, [case])).passed and not plain.calls
        assert (await evaluate(agent, [case], live=[name])).passed and len(plain.calls) == 1


async def test_a_real_run_beside_an_eval_is_not_stubbed():
    shop, begun, done = Shop(), asyncio.Event(), asyncio.Event()

    async def slowly():
        begun.set()
        await done.wait()

    agent = shop.agent()
    running = asyncio.create_task(evaluate(agent, [Case("a", REFUND, tools={"refund": slowly})]))
    await begun.wait()
    await agent.run(order("refund", order_id="real"))
    done.set()
    assert (await running).passed and shop.ran == [("refund", "real")]


async def test_a_real_users_data_is_neither_read_nor_written(store):
    shop, provider, told = Shop(require_approval=True), model(), []

    class Plugin:
        def on_after_run(self, ctx, result):
            told.append(result)

    options = {"memory": True, "graph": {"extractor": "rules"}, "plugins": [Plugin()]}
    agent = shop.agent(provider=provider, store=store, **options)
    await agent.run("I live in Lisbon with my cat.", user_id="ann", session_id="eval-a-1")
    await agent.graph.flush()
    before = await agent.export("ann")
    provider.requests.clear()
    turns = ["Where do I live with my cat? I am bob@gmail.com and I work at Acme.", REFUND]
    case = Case("a", turns, user_id="ann", approve="defer")
    assert (await evaluate(agent, [case], trials=2)).passed
    assert not any("Lisbon" in m.text for request in provider.requests for m in request.messages)
    assert await agent.export("ann") == before and await store.users() == ["ann"]
    assert not await agent.pending_approvals() and len(told) == 1
    await agent.graph.stop()


async def test_a_store_or_a_bound_session_is_not_even_opened(tmp_path):
    class Outside:
        def search(self, **_):
            pytest.fail("It was searched.")

        add = search

    writes, shop = Writes(), Shop()
    consulted = clerk(shop, store=tmp_path / "clerk.db", middleware=[writes], memory=Outside())
    agent = shop.agent(
        store=tmp_path / "shop.db",
        session=FileSession("chat", tmp_path / "sessions"),
        memory=Outside(),
        tools=[consulted.as_tool()],
        middleware=[writes],
    )
    case = Case("a", ASK, tools={"refund": "Done."}, user_id="ann")
    assert (await evaluate(agent, [case])).passed
    assert [store.persistent for store in writes.stores] == [False, False]
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


@pytest.mark.parametrize("concurrency", [1, 3])
async def test_no_trial_remembers_another(concurrency):
    provider = model()
    agent = Shop().agent(provider=provider, store=Store(), memory=True)
    cases = [
        Case("tells", ["My cat is called Miso.", "Thanks"], user_id="ann"),
        Case("asks", ["Hello", "What is my cat called?"], user_id="ann"),
    ]
    await evaluate(agent, cases, trials=3, concurrency=concurrency)
    asked = [r for r in provider.requests if r.messages[-1].text.startswith("What")]
    assert [len(request.messages) for request in asked] == [3, 3, 3]
    assert not any("Miso" in m.text for request in asked for m in request.messages)


async def test_a_value_that_was_the_users_own_in_one_trial_is_not_in_the_next():
    cases = [
        Case("owner", "I am owner@gmail.com", user_id="ann"),
        Case("stranger", order("find", order_id="1"), user_id="ann"),
    ]
    report = await evaluate(Shop().agent(), cases, concurrency=1)
    assert ["owner@gmail.com" in trial.output for trial in report.trials] == [True, False]


@pytest.mark.parametrize("per", ["user", "store"])
async def test_a_limit_holds_within_a_trial_and_spends_nobodys_allowance(per):
    agent = Shop().agent(store=Store(), middleware=[Limit(runs=1, per=per)])
    cases = [Case("one", "Hi", user_id="ann"), Case("two", ["Hi", "Again"], user_id="bob")]
    report = await evaluate(agent, cases, trials=3, concurrency=2)
    assert report.outcomes == {"one": [True] * 3, "two": [False] * 3}
    assert (await agent.run("Hi", user_id="ann")).output == "You said: Hi"


async def test_an_escalation_ends_the_trial_and_calls_no_staff():
    events = []
    agent = Shop().agent(store=Store(), escalation=True, tracing={"on_event": events.append})
    turns = [order("transfer_to_human", reason="Upset"), "Hello?"]
    cases = [Case("asks", turns, expect=escalated()), Case("not", "Hi", expect=escalated())]
    report = await evaluate(agent, cases, trials=2)
    assert report.outcomes == {"asks": [True, True], "not": [False, False]}
    assert not await agent.conversations(status="waiting_for_staff") and not events


def quotes_its_passage(request):
    context = " ".join(message.text for message in request.messages)
    days = re.search(r"\d+ days", context)[0]
    return f"You have {days} [1]."


@pytest.mark.parametrize("specialist", [False, True])
async def test_a_changed_folder_is_read_but_not_synced_to_the_real_store(
    tmp_path, location, specialist
):
    (folder := tmp_path / "help").mkdir()
    (folder / "returns.md").write_text("# Returns\n\nReturn a parcel within 30 days.")
    real = Knowledge(folder, store=location)
    await real.sync()
    await real.add("warranty", "The warranty lasts 700 days.")
    (folder / "returns.md").write_text("# Returns\n\nReturn a parcel within 14 days.")
    agent = Agent("help", provider=model(quotes_its_passage), knowledge=folder, store=location)
    if specialist:
        agent = Agent("desk", provider=model(lambda _: call("transfer_to_help")), handoffs=[agent])
    cases = [
        Case("returns", "Can I return a parcel?", expect=[cites("returns.md"), says("14")]),
        Case("added", "How long is the warranty?", expect=[cites(), says("700")]),
        Case("wrong", "How long is the warranty?", expect=cites("returns.md")),
    ]
    report = await evaluate(agent, cases)
    assert report.outcomes == {"returns": [True], "added": [True], "wrong": [False]}
    assert "30 days" in (await real.search("return a parcel"))[0].text
    await real.store.close()


@pytest.mark.parametrize("answer", ["You have 90 days [1].", "You have 30 days [7].", "30 days."])
async def test_a_citation_must_be_real_and_sound(tmp_path, answer):
    (tmp_path / "returns.md").write_text("Return a parcel within 30 days.")
    options = {"knowledge": tmp_path / "returns.md", "store": tmp_path / "new.db"}
    agent = Agent("help", provider=model([answer]), **options)
    report = await evaluate(agent, Case("a", "Can I return a parcel?", expect=cites()))
    assert "expected: a citation" in str(report) and not (tmp_path / "new.db").exists()


async def test_a_tenants_trial_reads_that_tenants_knowledge(tmp_path):
    async with Store(tmp_path / "all.db") as store:
        for holder, days in [(store, 30), (store.tenant("acme"), 60)]:
            await Knowledge(store=holder).add("returns", f"Return a parcel within {days} days.")
        help = Agent("help", provider=model(quotes_its_passage), knowledge=Knowledge(), store=store)
        desk = Agent("desk", provider=model(lambda _: call("transfer_to_help")), handoffs=[help])
        case = Case("a", "Can I return a parcel?", expect=says("60 days"))
        for agent in (help, desk):
            (await evaluate(agent.replace(store=store.tenant("acme")), case)).assert_passed()
