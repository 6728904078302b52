"""Following from a message until its answer is whole, as a route with one reply must."""

import asyncio

import pytest

from shirube import Agent, Store
from shirube.conversations import UnknownMessageError
from shirube.testing import ScriptedProvider


async def said_since(chat, message_id):
    updates = chat.follow(after=await chat.cursor_before(message_id), until_idle=True)
    async with asyncio.timeout(30):
        return [it.data["message"]["text"] async for it in updates if it.type == "message.added"]


async def test_a_follower_starts_at_any_message_and_ends_with_the_answer():
    agent = Agent("desk", provider=ScriptedProvider(["1", "2", "3"]), store=Store())
    chat = agent.conversation("chat", user_id="ada")
    assert await said_since(chat, await chat.send("One")) == ["One", "1"]
    await agent.run("Two", user_id="ada", session_id="chat")
    assert await said_since(chat, await chat.send("Three")) == ["Three", "3"]
    await chat.escalate()
    messages = (await chat.read()).messages
    for place, message in enumerate(messages):
        assert await said_since(chat, message.id) == [each.text for each in messages[place:]]
    with pytest.raises(UnknownMessageError):
        await chat.cursor_before("other")
