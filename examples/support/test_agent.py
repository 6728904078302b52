"""The desk's tests. The model is a script, so they need no key and no network: pytest"""

import asyncio
from pathlib import Path

import pytest

from agent import ORDERS, agent
from shirube import ApprovalError, BudgetError, Store, Usage
from shirube.evals import evaluate, load
from shirube.testing import KeywordProvider, Reply, ScriptedProvider, call

REFUND = call("refund", order_id="A-9")


def desk(*replies):
    """The agent with an empty store and a model that gives these replies, and that model."""
    ORDERS.clear()
    model = ScriptedProvider(replies)
    return agent.replace(provider=model, model="gpt-6-luna", store=Store()), model


def say(agent, text, user="ada", session="chat"):
    return agent.run_sync(text, user_id=user, session_id=session, approval="defer")


def test_an_answer_cites_the_help_article():
    agent, _ = desk("You have 30 days [1].")
    [citation] = say(agent, "How long do I have to return an item?").citations
    assert (citation.passage.source, citation.problems) == ("returns.md", [])


def test_a_refund_needs_the_customer_and_then_staff_and_happens_once():
    agent, _ = desk(REFUND, "Please confirm.", "I have asked our team.", "It is refunded.")
    [confirmation] = say(agent, "Refund order A-9").approvals
    [approval] = asyncio.run(agent.confirm(confirmation.id, user_id="ada")).approvals
    assert ORDERS["ada"]["A-9"] != "refunded"

    asyncio.run(agent.approve(approval.id, by="staff"))
    assert ORDERS["ada"]["A-9"] == "refunded" != ORDERS["bob"]["A-9"]
    with pytest.raises(ApprovalError):
        asyncio.run(agent.approve(approval.id, by="staff"))


def test_a_customer_who_asks_for_a_person_joins_the_queue():
    agent, _ = desk(call("transfer_to_human", reason="The kettle leaks."))
    say(agent, "I want to talk to a person")
    [waiting] = asyncio.run(agent.conversations(status="waiting_for_staff"))
    assert (waiting.user_id, waiting.reason) == ("ada", "The kettle leaks.")


@pytest.mark.parametrize(("user", "recalled"), [("ada", True), ("bob", False)])
def test_a_customer_is_remembered_in_their_own_conversations_only(user, recalled):
    agent, model = desk("Noted.", "Let me see.")
    say(agent, "I live in Lisbon")
    say(agent, "Where do I live?", user, session="next week")
    assert ("Lisbon" in str(model.requests[-1].messages)) == recalled


def test_one_customer_cannot_spend_the_budget_of_all():
    agent, _ = desk(Reply("A costly answer.", usage=Usage(output_tokens=2_000_000)), "Hello.")
    say(agent, "Hello")
    with pytest.raises(BudgetError):
        say(agent, "Hello again")
    assert say(agent, "Hello", user="bob").output == "Hello."


def test_the_stand_in_passes_the_first_eval_cases():
    """To put all your cases to the real model: shirube eval agent.py evals"""
    folder = Path(__file__).with_name("evals")
    cases = load(folder / "answers.yaml") + load(folder / "actions.yaml")
    stand_in = agent.replace(provider=KeywordProvider(delay=0), model="keywords", store=Store())
    asyncio.run(evaluate(stand_in, cases)).assert_passed()
