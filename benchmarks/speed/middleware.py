"""What five middlewares that do nothing, and `agent.replace`, add to a run's CPU time.

    python benchmarks/speed/middleware.py [ROUNDS]

The model is a mock on loopback, and each figure is the median of the rounds' ratios.
"""

import asyncio
import statistics
import sys

import mock_model
from contenders import PROMPT, Shirube, cpu_seconds

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 25


class WrapsModel:
    async def wrap_model(self, ctx, call, next):
        return await next(call)


class WrapsAll(WrapsModel):
    def prepare(self, ctx, call):
        return call

    async def wrap_tool(self, ctx, call, next):
        return await next(call)


class DoesAll(WrapsAll):
    async def after_run(self, ctx, result):
        pass


def with_five(kind, url):
    return Shirube(url, middleware=[kind() for _ in range(5)])


def replacing(agent, **changes):
    async def run():
        return (await agent.replace(**changes).run(PROMPT)).output

    return run


async def compare(label, plain, other, words=1):
    ratios = []
    for _ in range(ROUNDS + 1):
        before = await cpu_seconds(plain, words)
        ratios.append(await cpu_seconds(other, words) / before)
    print(f"{label:<64} {statistics.median(ratios[1:]) - 1:+.0%}", flush=True)


async def main(url):
    plain, long = Shirube(url()), url(calls=0, words=2000)
    await compare(
        "Five with prepare, wrap_model and wrap_tool", plain.run, with_five(WrapsAll, url()).run
    )
    await compare("The same, and after_run", plain.run, with_five(DoesAll, url()).run)
    streams = Shirube(long).stream, with_five(WrapsModel, long).stream
    await compare("Five with wrap_model, on a stream of 2,000 deltas", *streams, words=2000)
    changed = replacing(plain.agent, instructions="You help the shop's best customers.")
    await compare("agent.replace(instructions=) before each run", plain.run, changed)


if __name__ == "__main__":
    with mock_model.running() as url:
        asyncio.run(main(url))
