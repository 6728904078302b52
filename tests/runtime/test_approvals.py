import asyncio
import json
import re
import time

import pytest
from pydantic import BaseModel

from shirube import ApprovalError, ConfigError, FileSession, RunContext, guardrail, tool
from shirube.guardrails import allow, redact
from shirube.testing import call
from tests.support.agents import error_in, kinds, results, scripted, until


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    @tool(require_approval=True)
    def refund(ctx: RunContext, order: str, amount: int = 1):
        refunds.append((order, amount))
        return f"refunded for {ctx.user_id} {dict(ctx.metadata)} {ctx.deps}"

    return refund


async def test_with_no_approver_a_gated_tool_is_denied(go, refund, refunds):
    agent, _ = scripted([call("refund", order="9"), "Sorry."], tools=[refund])
    assert "requires approval" in error_in(results(await go(agent, "go"))[0])
    assert refunds == []


@pytest.mark.parametrize("answer", [False, None, "yes", 1, RuntimeError("broken")])
async def test_only_true_approves(go, refund, refunds, answer):
    def approver(request):
        if isinstance(answer, Exception):
            raise answer
        return answer

    agent, _ = scripted([call("refund", order="9"), "Sorry."], tools=[refund])
    assert "Denied" in results(await go(agent, "go", approval=approver))[0]
    assert refunds == []


async def test_a_rule_sees_the_validated_values_and_fails_closed(go):
    paid, asked = [], []

    @tool(require_approval=lambda amount, **_: 1000 / amount < 10)
    def pay(amount: int, currency: str = "EUR"):
        paid.append(amount)

    async def approver(request):
        asked.append(request.arguments)
        return False

    amounts = [50, "500", "lots", 0]
    agent, _ = scripted([*(call("pay", amount=each) for each in amounts), "ok"], tools=[pay])
    await go(agent, "go", approval=approver)
    assert paid == [50] and asked == [{"amount": 500, "currency": "EUR"}]


@pytest.mark.parametrize("third", [False, "defer"])
async def test_decisions_bind_to_single_calls(go, refund, refunds, third, store):
    looked = []
    look = tool(lambda: looked.append(1), name="look")
    calls = [call("look"), call("refund", order="a"), call("refund", order="b")]
    agent, _ = scripted([calls, "Partly.", "Done."], tools=[look, refund], store=store)
    result = await go(agent, "go", approval=lambda r: r.arguments["order"] == "a" or third)
    assert looked == [1] and refunds == [("a", 1)] and len(result.approvals) == bool(third)
    if third:
        await agent.approve(result.approvals[0].id)
        assert looked == [1] and refunds == [("a", 1), ("b", 1)]


async def test_a_consumer_hears_of_a_request_while_the_callback_waits(refund, refunds):
    decided = asyncio.Event()

    async def approver(request):
        return await decided.wait()

    agent, _ = scripted([call("refund", order="9"), "Done."], tools=[refund], timeout=20)
    async for event in agent.run_stream("go", approval=approver):
        if event.type == "approval.requested":
            decided.set()
    assert refunds == [("9", 1)]


async def test_a_run_cancelled_while_it_waits_for_approval_leaves_no_doubt(refund, store):
    asked = []

    async def approver(request):
        asked.append(request.reason)
        await asyncio.sleep(60 if len(asked) == 1 else 0)

    agent, _ = scripted([call("refund", order="9")] * 2 + ["ok"], tools=[refund], store=store)
    task = asyncio.create_task(agent.run("go", session_id="s", approval=approver))
    await until(lambda: asked)
    task.cancel()
    await asyncio.wait([task])
    await agent.run("again", session_id="s", approval=approver)
    assert asked[0] == asked[1]


@pytest.mark.parametrize("who", [{}, {"user_id": "ada"}, {"session_id": "s"}], ids=str)
async def test_a_deferred_call_runs_once_later_with_its_real_arguments(
    go, store, refund, refunds, who
):
    def ask(request):
        return call("refund", order=re.search(r"\[.*\]", request.messages[-1].text)[0], amount=7)

    agent, _ = scripted([ask, "It awaits approval."], tools=[refund], store=store)
    metadata = {"from": "grace@example.com"}
    first = await go(agent, "Refund ada@example.com", approval="defer", metadata=metadata, **who)
    assert refunds == [] and "awaiting approval" in results(first)[0]
    assert kinds(first.events)[-2:] == ["approval.requested", "run.completed"]

    seen = []
    elsewhere, model = scripted(
        ["Refunded."],
        tools=[refund],
        store=store,
        instructions=lambda ctx: str(seen.append(ctx.metadata)),
    )
    [request] = await elsewhere.pending_approvals()
    assert request == first.approvals[0]
    assert request.arguments == {"order": "ada@example.com", "amount": 7}
    assert "@" not in repr(await store.approvals.get(request.id))

    before = time.time()
    second = await elsewhere.approve(request.id, by="maria", deps="db")
    assert second.output == "Refunded." and refunds == [("ada@example.com", 7)]
    assert seen == [metadata] and results(second)[-1].endswith("db")
    roles = [m.role for m in model.requests[0].messages]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant", "tool"]
    stored = await store.approvals.get(request.id)
    assert (stored.status, stored.decided_by) == ("approved", "maria")
    assert stored.decided_at >= before - 1 and await agent.pending_approvals() == []
    for decide in (agent.approve, agent.deny):
        with pytest.raises(ApprovalError, match="already approved by maria"):
            await decide(request.id)
    assert len(refunds) == 1


async def deferred(store, tools, replies=(), **options):
    script = [call("refund", order="9"), "Waiting.", *replies]
    agent, model = scripted(script, tools=tools, store=store, **options)
    result = await agent.run("go", user_id="ada", session_id="s", approval="defer")
    return agent, model, result.approvals[0].id


async def test_a_denial_tells_the_model_why(store, refund, refunds):
    agent, _, id = await deferred(store, [refund], ["Sorry."])
    result = await agent.deny(id, by="maria", reason="Past 30 days.")
    assert "Past 30 days." in error_in(results(result)[-1]) and refunds == []


async def test_a_denials_reason_is_stored_masked(store, refund):
    agent, _, id = await deferred(store, [refund], ["Sorry."])
    await agent.deny(id, reason="Ask lead@example.com first.")
    assert (await store.approvals.get(id)).note.startswith("Ask [EMAIL_")


async def test_of_simultaneous_decisions_one_succeeds(store, refund, refunds):
    agent, _, id = await deferred(store, [refund], ["Done."])
    outcomes = await asyncio.gather(*(agent.approve(id) for _ in range(6)), return_exceptions=True)
    assert sum(isinstance(each, ApprovalError) for each in outcomes) == 5 and len(refunds) == 1
    assert len(await store.sessions.read("ada", "s")) == 8


async def test_the_chat_goes_on_and_a_repeat_gets_the_same_request(store, refund, refunds):
    again = [
        call("refund", amount=1, order="9"),
        call("refund", order="9"),
        call("refund", order="8"),
    ]
    agent, _, id = await deferred(store, [refund], ["Hello.", again, "Still waiting."])
    assert (await agent.run("hi", user_id="ada", session_id="s")).approvals == []
    result = await agent.run("again", user_id="ada", session_id="s", approval="defer")
    assert sorted(request.id == id for request in result.approvals) == [False, True]
    assert len(await agent.pending_approvals(user_id="ada", session_id="s")) == 2
    assert await agent.pending_approvals(user_id="bob") == []


async def test_a_stale_request_is_refused_before_anything_is_claimed(store, refund, refunds):
    _, _, id = await deferred(store, [refund])
    changed = tool(lambda order, currency: None, name="refund", require_approval=True)
    for agent, problem in [
        (scripted([], store=store)[0], "no longer has"),
        (scripted([], store=store, tools=[changed])[0], "changed"),
        (scripted([], "other", store=store, tools=[refund])[0], "through that agent"),
    ]:
        with pytest.raises(ApprovalError, match=problem):
            await agent.approve(id)
    with pytest.raises(ApprovalError, match="no approval"):
        await agent.approve("apr_unknown")
    assert (await store.approvals.get(id)).status == "pending" and refunds == []
    assert (await scripted(["Sorry."], store=store)[0].deny(id)).output == "Sorry."


async def test_a_request_expires(store, refund, refunds):
    agent, _, id = await deferred(store, [refund], approval_ttl=0.01)
    await asyncio.sleep(0.02)
    with pytest.raises(ApprovalError, match="expired"):
        await agent.approve(id)
    assert await agent.pending_approvals() == [] and refunds == []


async def test_a_specialists_tool_can_be_deferred_and_approved_from_inside_the_stream(
    store, refund, refunds
):
    billing, _ = scripted(
        [call("refund", order="9"), "Waiting.", "Done."], "billing", tools=[refund]
    )
    triage, _ = scripted([call("transfer_to_billing")], handoffs=[billing], store=store, timeout=20)
    async for event in triage.run_stream("go", session_id="s", approval="defer"):
        if event.type == "approval.requested":
            events = [e async for e in triage.decide_stream(event.request.id, True)]
    assert events[-1].result.agent_name == "billing" and refunds == [("9", 1)]


class Receipt(BaseModel):
    ok: bool


async def test_output_is_enforced_only_once_nothing_is_pending(store, refund):
    script = [call("refund", order="9"), "Waiting.", '{"ok": true}']
    agent, _ = scripted(script, tools=[refund], store=store, output=Receipt)
    first = await agent.run("go", approval="defer")
    with pytest.raises(ApprovalError, match="pending"):
        _ = first.output_parsed
    assert (await agent.approve(first.approvals[0].id)).output_parsed == Receipt(ok=True)


@pytest.mark.parametrize("with_store", [True, False])
async def test_a_bound_session_holds_the_outcome(tmp_path, refund, refunds, with_store):
    session = FileSession(f"chat-{with_store}", tmp_path / "chat.json")
    store = tmp_path / "store.db" if with_store else None
    script = [call("refund", order="ada@example.com"), "Waiting.", "Done."]
    agent, _ = scripted(script, tools=[refund], session=session, store=store)
    [request] = (await agent.run("go", user_id="ada", approval="defer")).approvals
    await agent.approve(request.id)
    assert refunds == [("ada@example.com", 1)] and len(await session.get_history()) == 8
    with pytest.raises(ApprovalError):
        await agent.approve(request.id)


async def test_a_rail_does_not_rewrite_an_approved_call_again(store):
    @guardrail(stage="tool")
    def halve(check):
        if check.part == "result":
            return allow()
        return redact(json.dumps({"amount": json.loads(check.text)["amount"] // 2}))

    pay = tool(lambda amount: f"paid {amount}", name="pay", require_approval=True)
    replies = [call("pay", amount=100), "Waiting.", "Done."]
    agent, _ = scripted(replies, tools=[pay], tool_guardrails=[halve], store=store)
    [request] = (await agent.run("go", approval="defer")).approvals
    assert request.arguments == {"amount": 50}
    assert results(await agent.approve(request.id))[-1] == "paid 50"


async def test_a_call_that_could_not_be_stored_whole_is_not_deferred(store):
    save = tool(lambda url: "saved", name="save", require_approval=True)
    replies = [call("save", url="postgres://app:Xk29dmq8Lp@db/app"), "Sorry."]
    result = await scripted(replies, tools=[save], store=store)[0].run("go", approval="defer")
    assert not result.approvals and "holds a secret" in results(result)[0]


def test_two_specialists_of_one_name_are_refused_and_one_shared_is_not():
    def desk(us_refunds, eu_refunds):
        us, eu = (
            scripted([], "us", handoffs=[us_refunds]),
            scripted([], "eu", handoffs=[eu_refunds]),
        )
        return scripted([], "triage", handoffs=[us[0], eu[0]])

    one, other = scripted([], "refunds")[0], scripted([], "refunds")[0]
    desk(one, one)
    with pytest.raises(ConfigError, match="triage -> us -> refunds, and triage -> eu -> refunds"):
        desk(one, other)
