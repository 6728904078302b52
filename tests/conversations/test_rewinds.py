"""Rewinds, where they meet takeovers, requests and retries."""

import pytest

from shirube import ModelError, Store, tool
from shirube.messages import ToolCall
from tests.conversations.support import desk, said


async def say(chat, text):
    await chat.send(text, id=text)
    await chat.wait()


def refund_of(order):
    """As some servers make a call: with the same id in every reply."""
    return ToolCall("call_0", "refund", f'{{"order": {order}}}')


def refund(order: int) -> str:
    """Refund an order."""
    return f"Refunded {order}."


async def test_an_escalation_that_began_before_the_rewound_message_still_ends():
    chat, _, model = desk(Store(), ["Hello.", "I am back.", "Hello again."])
    await say(chat, "Hi")
    await chat.take_over(by="maria")
    await say(chat, "Oops")
    await chat.hand_back(by="maria")
    await chat.wait()
    await chat.rewind("Oops")
    assert (await said(chat))[2:] == [("notice", "staff_joined"), ("notice", "staff_left")]
    await say(chat, "Hi again")
    assert "handed the conversation back" in model.heard() and "Oops" not in model.heard()


async def test_an_escalation_that_came_wholly_after_it_goes_with_it():
    chat, _, _ = desk(Store(), ["Hello.", "Never mind."])
    await say(chat, "Hi")
    await chat.escalate()
    await chat.cancel_escalation()
    await say(chat, "Oops")
    await chat.take_over(by="maria")
    await chat.hand_back(by="maria")
    await chat.rewind("Oops")
    assert (await said(chat))[2:] == [("notice", "escalated"), ("notice", "escalation_cancelled")]


async def test_an_earlier_request_stays_though_a_rewound_call_had_the_same_id():
    replies = [refund_of(1), "Asked.", refund_of(2), "Asked."]
    chat, _, _ = desk(Store(), replies, tools=[tool(refund, require_approval=True)])
    await say(chat, "One")
    await say(chat, "Two")
    await chat.rewind("Two")
    assert [request.arguments for request in (await chat.read()).pending] == [{"order": 1}]


async def test_the_model_is_told_each_calls_own_arguments_though_they_had_one_id():
    chat, _, model = desk(Store(), [refund_of(1), refund_of(2), "Done.", "Hello."], tools=[refund])
    await say(chat, "Both")
    await chat.rewind("Both")
    await say(chat, "Hi")
    for order in (1, 2):
        assert f'refund({{"order": {order}}}): Refunded {order}.' in model.heard()


async def test_a_retry_of_a_run_whose_prompt_was_rewound_puts_the_prompt_again():
    failure = ModelError("The key is wrong.", kind="auth")
    chat, agent, model = desk(Store(), ["Hello.", failure, "Noon."])
    await say(chat, "Hi")
    options = {"user_id": "ada", "session_id": "chat", "run_id": "time"}
    with pytest.raises(ModelError):
        await agent.run("What time is it?", **options)
    await chat.rewind([it.id for it in (await chat.read()).messages if it.role == "user"][-1])
    assert (await agent.run("What time is it?", **options)).output == "Noon."
    assert model.requests[-1].messages[-1].text == "What time is it?"
