"""An agent that learns facts about its user, and keeps up when they change. It needs no key."""

import asyncio

from shirube import Agent, GraphRuntime
from shirube.testing import ScriptedProvider

TURNS = [
    "I'm Ada. I work on Project Shirube using TypeScript.",
    "I live in Lisbon and I prefer tea. I love sci-fi, too.",
    "We just moved to Porto, and I now prefer coffee instead.",
]


async def main() -> None:
    # With a key, pass model= in place of provider=, and drop extractor= to let the model extract.
    provider = ScriptedProvider(lambda request: "Noted.")
    graph = GraphRuntime(extractor="rules")
    agent = Agent("ops", "Use known facts about this user.", provider=provider, graph=graph)

    for prompt in TURNS:
        print(f"> {prompt}")
        await agent.run(prompt, user_id="ada")
    await graph.flush()  # A server leaves this to the workers.

    print("\nThe graph:")
    for fact in await graph.facts("ada", history=True):
        note = " (ended)" if fact.ended_at else ""
        print(f"  {fact.subject} {fact.relation} {fact.object}{note}")

    await agent.run("What is Shirube written in?", user_id="ada")
    print("\nWhat the model is sent on the next run:")
    for message in provider.requests[-1].messages:
        print(message.text)

    await graph.stop()


if __name__ == "__main__":
    asyncio.run(main())
