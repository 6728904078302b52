"""Short ways to talk to a memory."""

from datetime import datetime

from shirube.memory.recall import recall, remember
from shirube.messages import Message

SECRET = "sk-proj-" + "Zq8vK2mWx7Lp4Rt9Yb3Nc6Hd1Fg5Js0A" * 2


async def say(memory, *texts, user="ada", on=None, **more):
    when = on and datetime.fromisoformat(on)
    messages = [Message("user", text, created_at=when) for text in texts]
    await memory.add(messages=messages, user_id=user, **more)


async def found(memory, query, user="ada", limit=10):
    return [hit.text for hit in await memory.search(query=query, user_id=user, limit=limit)]


async def turn(memory, prompt, answer, session=None):
    messages = [Message("user", prompt), Message("assistant", answer)]
    await remember(
        memory, messages=messages, user_id="ada", agent_id="a", run_id="r", session_id=session
    )


async def block(memory, query, window=()):
    return (await recall(memory, query=query, user_id="ada", window=window)).text
