"""The desk's tests. They need no key and no network: pytest examples/triage"""

import re

import pytest

from shirube import ApprovalError, GraphRuntime, ModelError
from shirube.testing import ScriptedProvider, call

from . import desk

ADA = {"user_id": "ada", "session_id": "chat"}


@pytest.fixture
def open_desk(tmp_path):
    def open_desk(*replies, spare=()):
        model = ScriptedProvider(replies)
        graph = GraphRuntime(extractor="rules")
        return desk.build(
            tmp_path / "desk.db", graph, ScriptedProvider(spare), provider=model
        ), model

    desk.ORDERS["A-9"]["refunded"] = False
    return open_desk


def look_up(request):
    """The model only ever sees a placeholder for the address."""
    return call("find_orders", email=re.search(r"\[EMAIL_\w+\]", request.messages[-1].text)[0])


@pytest.mark.parametrize(("user", "finds"), [("ada", True), ("bob", False)])
async def test_only_its_owner_finds_an_order_by_email(open_desk, user, finds):
    agent, model = open_desk(look_up, lambda request: request.messages[-1].text)
    result = await agent.run("My orders? I am ada@example.com", user_id=user)
    assert ("kettle" in result.output) == finds
    assert "ada@example.com" not in str(model.requests)


async def test_a_refund_waits_for_approval_and_happens_once(open_desk):
    agent, _ = open_desk(call("transfer_to_billing"), call("refund", order_id="A-9"), "I've asked.")
    asked = await agent.run("Refund A-9, please", approval="defer", **ADA)
    assert asked.handoffs == ["triage->billing"] and not desk.ORDERS["A-9"]["refunded"]

    restarted, _ = open_desk("It is refunded.")
    done = await restarted.approve(asked.approvals[0].id, by="maria")
    assert done.output == "It is refunded." and desk.ORDERS["A-9"]["refunded"]
    with pytest.raises(ApprovalError):
        await restarted.approve(asked.approvals[0].id, by="maria")


async def test_even_an_approved_refund_is_only_for_the_orders_owner(open_desk):
    replies = call("transfer_to_billing"), call("refund", order_id="A-9"), "I could not."
    agent, model = open_desk(*replies)
    await agent.run("Refund A-9", user_id="bob", approval=lambda request: True)
    assert "no such order" in model.requests[-1].messages[-1].text
    assert not desk.ORDERS["A-9"]["refunded"]


async def test_the_chat_and_the_customer_are_remembered(open_desk):
    agent, model = open_desk("Noted.", "Yes.", "Welcome back.")
    await agent.run("I live in Lisbon and I prefer email.", **ADA)
    await agent.run("Got that?", **ADA)
    assert "Noted." in [message.text for message in model.requests[1].messages]

    await agent.graph.flush()
    await agent.run("Where do I live?", user_id="ada", session_id="next-week")
    assert "Lisbon" in model.requests[2].messages[0].text
    assert ("LIVES_IN", "Lisbon") in [
        (f.relation, f.object) for f in await agent.graph.facts("ada")
    ]


async def test_the_fallback_answers_when_the_model_cannot(open_desk):
    agent, _ = open_desk(ModelError("no credit", kind="quota"), spare=["Hello."])
    assert (await agent.run("Hello", **ADA)).output == "Hello."


async def test_billing_gives_no_legal_advice_either(open_desk):
    agent, _ = open_desk(call("transfer_to_billing"), "You should sue the courier.")
    assert (await agent.run("It is late!", **ADA)).output == "I can't give legal advice."
