"""Features together, on the vendors' real formats, since that is where they break."""

import itertools
import json
import re

import pytest
from pydantic import BaseModel, EmailStr

from shirube import Agent, ApprovalError, GraphRuntime, RunContext, tool
from tests.support.agents import kinds, visible
from tests.support.vendor import FORMATS, Call, Error, FakeVendor, Reply

EMAIL = "ada@example.com"
WHO = {"user_id": "ada", "session_id": "chat"}


class Receipt(BaseModel):
    order: str
    sent_to: EmailStr


def placeholder_in(request):
    """What the model saw in place of the email address."""
    return re.search(r"Write to (\S+) please", json.dumps(request.body))[1]


def desk(vendor, first, second, store, refunds):
    @tool(require_approval=True)
    def refund(ctx: RunContext, order: str, email: EmailStr) -> dict:
        """Refund an order."""
        refunds.append((ctx.user_id, order, email, ctx.metadata))
        return {"refunded": order, "receipt_to": email}

    def models():
        chain = {"provider": vendor.provider(first), "fallback": vendor.provider(second)}
        return chain | {"retry": {"max_attempts": 1}}

    billing = Agent("billing", "Resolve refunds.", tools=[refund], **models())
    return Agent(
        "triage",
        "Pass refunds on.",
        handoffs=[billing],
        output=Receipt,
        store=store,
        memory=True,
        graph=GraphRuntime(store=store, extractor="rules"),
        **models(),
    )


@pytest.mark.parametrize(("first", "second"), [*itertools.permutations(FORMATS, 2)])
async def test_a_streamed_handoff_falls_back_defers_and_ends_in_a_typed_answer(
    first, second, tmp_path
):
    store, refunds = tmp_path / "desk.db", []
    with FakeVendor() as vendor:
        vendor.script(
            Call("transfer_to_billing"),
            Reply("Let me look at that order for you", cut=True),
            lambda request: Call("refund", {"order": "9", "email": placeholder_in(request)}),
            lambda request: f"I have asked, and will write to {placeholder_in(request)}.",
        )
        prompt = f"I live in Lisbon. Refund order 9. Write to {EMAIL} please"
        async with desk(vendor, first, second, store, refunds) as agent:
            run = agent.run_stream(prompt, approval="defer", metadata={"ticket": 4}, **WHO)
            events = [event async for event in run]
            await agent.graph.stop()

        asked = events[-1].result
        assert [request.format for request in vendor.requests] == [first, first, second, second]
        assert {"handoff.started", "text.reset", "approval.requested"} <= set(kinds(events))
        assert visible(events) == asked.output == f"I have asked, and will write to {EMAIL}."
        assert asked.approvals[0].arguments == {"order": "9", "email": EMAIL} and not refunds
        with pytest.raises(ApprovalError):
            _ = asked.output_parsed

        def receipt(request):
            text = json.dumps({"order": "9", "sent_to": placeholder_in(request)})
            return Reply(list(text))  # The placeholder comes a character at a time.

        vendor.script(Error("overloaded"), "It is done!", receipt)
        async with desk(vendor, first, second, store, refunds) as restarted:
            decision = restarted.decide_stream(asked.approvals[0].id, True, by="maria")
            events = [event async for event in decision]
            await restarted.graph.flush()
            facts = await restarted.graph.facts("ada")
            await restarted.graph.stop()

    done = events[-1].result
    assert refunds == [("ada", "9", EMAIL, {"ticket": 4})]
    assert (done.agent_name, done.output_parsed) == ("billing", Receipt(order="9", sent_to=EMAIL))
    assert json.loads(visible(events)) == {"order": "9", "sent_to": EMAIL}
    assert [(fact.relation, fact.object) for fact in facts] == [("LIVES_IN", "Lisbon")]
    assert not vendor.rejected
    assert EMAIL not in json.dumps([request.body for request in vendor.requests])
    assert all(EMAIL.encode() not in path.read_bytes() for path in tmp_path.iterdir())
