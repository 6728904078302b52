"""Shirube with its defaults, and the least that any agent loop can do.

As a script, `contenders.py NAME URL RUNS` makes that many runs at once in a fresh process.
"""

import asyncio
import json
import resource
import sys
import time

INSTRUCTIONS = "You help the customers of a shop. Look facts up."
PROMPT = "Hello, could you tell me when my parcel will arrive?"


async def lookup_order(order_id: str) -> str:
    """Find an order."""
    return f"Order {order_id} left the warehouse on Monday."


def tools(count):
    """`lookup_order`, and others that are declared and never called."""

    def spare(number):
        async def search(query: str, language: str) -> str:
            """Search the help pages."""
            return query + language

        search.__name__ = f"search_{number}"
        return search

    return [lookup_order, *map(spare, range(count - 1))]


class Shirube:
    def __init__(self, url, tool_count=5, **options):
        from shirube import Agent, Message

        self.message = Message
        self.agent = Agent(
            "shop",
            INSTRUCTIONS,
            model="mock",
            base_url=url,
            api_key="dummy",
            tools=tools(tool_count),
            max_turns=1000,
            max_history_tokens=10**7,
            **options,
        )

    async def run(self, history=(), prompt=PROMPT):
        return (await self.agent.run(prompt, history=history)).output

    async def stream(self):
        events = self.agent.run_stream(PROMPT)
        return "".join([event.delta async for event in events if event.type == "text.streamed"])


class Bare:
    """aiohttp and json, with no validation, guardrails, retries, events or traces."""

    def __init__(self, url, tool_count=5):
        import aiohttp

        self.url, self.tools = f"{url}/chat/completions", [*map(declare, tools(tool_count))]
        self.session = aiohttp.ClientSession(
            headers={"authorization": "Bearer dummy"}, connector=aiohttp.TCPConnector(limit=0)
        )

    def message(self, role, content):
        return {"role": role, "content": content}

    def request(self, history):
        messages = [self.message("system", INSTRUCTIONS), *history, self.message("user", PROMPT)]
        return {"model": "mock", "messages": messages, "tools": self.tools}

    async def run(self, history=()):
        request = self.request(history)
        while True:
            async with self.session.post(self.url, json=request) as response:
                reply = json.loads(await response.read())["choices"][0]["message"]
            if "tool_calls" not in reply:
                return reply["content"]
            request["messages"].append(reply)
            for call in reply["tool_calls"]:
                result = await lookup_order(**json.loads(call["function"]["arguments"]))
                request["messages"].append(
                    self.message("tool", result) | {"tool_call_id": call["id"]}
                )

    async def stream(self):
        return "".join([delta async for delta in self.deltas()])

    async def deltas(self):
        rest = b""
        async with self.session.post(self.url, json=self.request(()) | {"stream": True}) as reply:
            async for chunk in reply.content.iter_any():
                *events, rest = (rest + chunk).split(b"\n\n")
                for event in events:
                    if event != b"data: [DONE]":
                        yield json.loads(event[6:].decode())["choices"][0]["delta"].get(
                            "content", ""
                        )


def declare(function):
    names = [name for name in function.__annotations__ if name != "return"]
    properties = {name: {"type": "string"} for name in names}
    parameters = {"type": "object", "properties": properties, "required": names}
    about = {"name": function.__name__, "description": function.__doc__, "parameters": parameters}
    return {"type": "function", "function": about}


def history_for(contender, length):
    text = "The parcel left the warehouse on Monday, and should be with you in three days. " * 3
    roles = ["user", "assistant"] * (length // 2)
    return [contender.message(role, f"{index}. {text}") for index, role in enumerate(roles)]


async def cpu_seconds(action, words=1, least=0.1):
    """The mean CPU time of an action. Every answer is checked."""
    start, count = time.process_time(), 0
    while time.process_time() - start < least:
        assert await action() == " soon" * words
        count += 1
    return (time.process_time() - start) / count


async def alone(name, url, runs):
    contender = {"Shirube": Shirube, "Bare": Bare}[name](url)
    assert await contender.run() == " soon"
    figures = {"cold": time.process_time()}
    start = time.perf_counter()
    assert set(await asyncio.gather(*(contender.run() for _ in range(runs)))) <= {" soon"}
    figures["wall"] = time.perf_counter() - start
    print(json.dumps(figures | {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
    if name == "Bare":
        await contender.session.close()


if __name__ == "__main__":
    asyncio.run(alone(sys.argv[1], sys.argv[2], int(sys.argv[3])))
