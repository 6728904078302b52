"""Short ways to talk to a graph and to see what it holds."""

import asyncio
import inspect
import json

from shirube.messages import Message

FAST = {"extract_interval": 0.01, "relate_interval": 0.01, "maintain_interval": 0.01}


async def queue(graph, *texts, user="ada", **options):
    for text in texts:
        await graph.add(messages=[Message("user", text)], user_id=user, **options)


async def say(graph, *texts, user="ada"):
    for text in texts:
        await queue(graph, text, user=user)
        await graph.flush()


async def held(graph, user="ada"):
    return {f"{fact.relation} {fact.object}" for fact in await graph.facts(user)}


async def until(condition):
    async with asyncio.timeout(60):
        while not (await result if inspect.isawaitable(result := condition()) else result):
            await asyncio.sleep(0.01)


def answer(*facts):
    """A model's reply that states each (turn, relation, object), with any other fields."""
    rows = [
        {"turn": turn, "relation": relation, "object": name, **(more[0] if more else {})}
        for turn, relation, name, *more in facts
    ]
    return json.dumps({"facts": rows})
