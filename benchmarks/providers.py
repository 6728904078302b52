"""The client CPU of `OpenAIProvider` alone, as a ratio to bare aiohttp and json.

    python benchmarks/providers.py ../shared/yardstick/speed/mock_server.py

The two take turns, and each figure is the median of the rounds' ratios.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time

import aiohttp

from shirube.messages import Message
from shirube.providers import ModelRequest, OpenAIProvider, Schema

ROUNDS = 15
SHAPE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [Schema(f"tool_{n}", "Look something up.", SHAPE) for n in range(5)]
DECLARED = [
    {
        "type": "function",
        "function": {"name": t.name, "description": t.description, "parameters": SHAPE},
    }
    for t in TOOLS
]
# Earlier messages, deltas (none: not streamed), milliseconds between them, and calls in a round.
SCENARIOS = {
    "call": (0, 0, 0, 100),
    "call with 100 messages": (100, 0, 0, 100),
    "2,000 deltas at once": (0, 2000, 0, 2),
    "150 deltas 2 ms apart": (0, 150, 2, 1),
}


async def bare(session, url, messages, stream):
    body = {"model": "gpt-4.1-mini", "messages": messages, "tools": DECLARED, "stream": stream}
    async with session.post(url, data=json.dumps(body).encode()) as response:
        if not stream:
            return json.loads(await response.read())["choices"][0]["message"]["content"]
        rest, texts = b"", []
        async for data in response.content.iter_any():
            *events, rest = (rest + data).split(b"\n\n")
            for event in events:
                if event != b"data: [DONE]" and (
                    found := json.loads(event[6:].decode())["choices"]
                ):
                    texts.append(found[0]["delta"].get("content") or "")
        return "".join(texts)


async def ours(provider, messages, stream):
    request = ModelRequest("gpt-4.1-mini", "Be brief.", messages, TOOLS)
    if not stream:
        return (await provider.complete(request)).text
    return [item async for item in provider.stream(request)][-1].text


async def cpu(times, function, *arguments):
    start = time.process_time()
    for _ in range(times):
        assert (await function(*arguments)).startswith("done 1")
    return time.process_time() - start


async def main(base_url):
    provider, url = (
        OpenAIProvider(base_url=base_url, api_key="dummy"),
        f"{base_url}/chat/completions",
    )
    headers = {"authorization": "Bearer dummy", "content-type": "application/json"}
    async with aiohttp.ClientSession(headers=headers) as session:
        for name, (earlier, deltas, gap, times) in SCENARIOS.items():
            script = (
                f"id=1 tools=0 history={earlier} deltas={deltas or 1} latency_ms=0 gap_ms={gap}"
            )
            said = [(("user", "assistant")[n % 2], "word " * 46) for n in range(earlier)]
            said.append(("user", script))
            plain = [{"role": r, "content": text} for r, text in [("system", "Be brief."), *said]]
            messages = [Message(role, text) for role, text in said]
            ratios = [
                await cpu(times, ours, provider, messages, bool(deltas))
                / await cpu(times, bare, session, url, plain, bool(deltas))
                for _ in range(ROUNDS)
            ]
            print(f"{name}: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    os.environ["no_proxy"] = "127.0.0.1"
    with subprocess.Popen(
        [sys.executable, sys.argv[1]], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            asyncio.run(main(f"http://127.0.0.1:{int(server.stdout.readline())}/v1"))
        finally:
            server.terminate()
