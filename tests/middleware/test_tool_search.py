import pytest

from shirube import ConfigError, Store, tool
from shirube.middleware import ToolSearch
from shirube.testing import call
from tests.support.agents import results, scripted

ADA = {"user_id": "ada", "session_id": "chat"}
THINGS = "invoice parcel password voucher address warranty review basket wishlist newsletter"


def tools(ran=None, **options):
    def make(name, description):
        def execute(arguments, ctx):
            ran.append(name)

        schema = {"type": "object", "properties": {}}
        return tool(
            name=name, description=description, parameters=schema, execute=execute, **options
        )

    return [
        make(f"{verb}{thing.title()}", f"It will {verb} one.")
        for thing in THINGS.split()
        for verb in ("get", "cancel", "update")
    ]


def names(request):
    return [each.name for each in request.tools]


async def test_the_first_call_offers_the_best_tools_and_those_that_always_are(go, tmp_path):
    (tmp_path / "a.md").write_text("Hello.")
    search = ToolSearch(limit=3, always=["getBasket"])
    options = {"handoffs": [scripted([], "billing")[0]], "knowledge": tmp_path}
    agent, model = scripted(["Done."], tools=tools(), middleware=[search], **options)
    await go(agent, "Please cancel my parcel")
    assert names(model.requests[0]) == [
        *("getBasket", "transfer_to_billing", "search_knowledge", "search_tools"),
        *("cancelParcel", "getParcel", "updateParcel"),
    ]


async def test_a_tool_runs_only_once_it_has_been_found():
    ran = []
    replies = [call("search_tools", query="get voucher"), call("getVoucher"), "Done."]
    agent, model = scripted(replies, tools=tools(ran), middleware=[ToolSearch(limit=2)])
    await agent.run("My parcel")
    first, second, third = map(names, model.requests)
    assert "getVoucher" not in first and second[: len(first)] == first and third == second
    assert ran == ["getVoucher"]

    agent, model = scripted(replies[1:], tools=tools(ran), middleware=[ToolSearch(limit=2)])
    await agent.run("My parcel")
    assert ran == ["getVoucher"] and "error" in results(model.requests[1])[0]


async def test_the_set_changes_only_for_a_new_subject_and_stays_bounded():
    options = {"tools": tools(), "store": Store()}
    offered = []
    for prompt in ("My parcel", "Thanks!", "Cancel the parcel", "My invoice", *THINGS.split()):
        agent, model = scripted(["Yes."], middleware=[ToolSearch(limit=3)], **options)
        await agent.run(prompt, **ADA)
        offered.append(names(model.requests[0]))
    assert offered[0] == offered[1] == offered[2] == offered[3][:4]
    assert "getInvoice" in offered[3] and "getNewsletter" in offered[-1]
    assert max(map(len, offered)) <= 10


async def test_the_set_survives_a_failed_run_and_a_late_approval():
    ran = []
    options = {"tools": tools(ran, require_approval=True), "store": Store()}

    def restarted(*replies):
        return scripted(replies, middleware=[ToolSearch(limit=2)], **options)

    agent, first = restarted(call("search_tools", query="voucher"), RuntimeError("Down"))
    with pytest.raises(Exception, match="Down"):
        await agent.run("My parcel", run_id="r", **ADA)
    agent, second = restarted(call("cancelVoucher"), "It awaits approval.")
    result = await agent.run("My parcel", run_id="r", approval="defer", **ADA)
    agent, third = restarted("Cancelled.")
    await agent.approve(result.approvals[0].id)
    assert ran == ["cancelVoucher"]
    assert names(first.requests[-1]) == names(second.requests[0]) == names(third.requests[0])


async def test_a_disabled_tool_is_never_found_and_few_tools_are_left_alone():
    hidden = tool(lambda: 1, name="wipe_parcel", enabled=lambda ctx: False)
    replies = [call("search_tools", query="wipe parcel"), "No."]
    agent, model = scripted(replies, tools=[*tools(), hidden], middleware=[ToolSearch()])
    await agent.run("Wipe my parcel")
    assert "wipe_parcel" not in [
        *names(model.requests[1]),
        *results(model.requests[1])[0].split('"'),
    ]

    agent, model = scripted(["Hi."], tools=tools()[:4], middleware=[ToolSearch()])
    await agent.run("Hi")
    assert names(model.requests[0]) == [each.name for each in tools()[:4]]


async def test_an_embedder_finds_by_meaning_and_sees_each_tool_once():
    seen = []

    def embed(texts):
        seen.extend(texts)
        return [["Voucher" in text or "coupon" in text, 0.1] for text in texts]

    search = ToolSearch(limit=3, embedder=embed)
    agent, model = scripted(lambda request: "Yes.", tools=tools(), middleware=[search])
    for _ in range(2):
        await agent.run("My coupon")
    assert names(model.requests[1])[1:] == ["cancelVoucher", "getVoucher", "updateVoucher"]
    assert len(seen) == 32


def test_a_mistake_is_named():
    for bad in ({"limit": 0}, {"always": "getBasket"}, {"always": [3]}, {"embedder": 3}):
        with pytest.raises(ConfigError):
            ToolSearch(**bad)
    with pytest.raises(ConfigError, match="search_tools"):
        scripted([], tools=[tool(lambda: 1, name="search_tools")], middleware=[ToolSearch()])


async def test_a_specialist_with_its_own_search_can_still_find_every_tool():
    replies = [call("search_tools", query="wishlist"), "Done."]
    billing, model = scripted(replies, "billing", tools=tools(), middleware=[ToolSearch(2)])
    agent, _ = scripted(
        [call("transfer_to_billing")], handoffs=[billing], middleware=[ToolSearch()]
    )
    await agent.run("Cancel my parcel")
    assert "getWishlist" in names(model.requests[-1])


def test_a_specialists_tool_that_clashes_is_refused_when_the_entry_agent_is_built():
    own = tool(lambda: "", name="search_tools", description="Find a drill.")
    with pytest.raises(ConfigError, match="search_tools"):
        scripted([], handoffs=[scripted([], "shop", tools=[own])[0]], middleware=[ToolSearch()])
