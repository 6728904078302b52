"""Shirube's client-side cost, as a multiple of a bare aiohttp loop's.

    python benchmarks/speed/overhead.py [ROUNDS]

The two take turns against a mock model on loopback, and each figure is the median of the rounds'
ratios. Guardrails and tracing are on.
"""

import asyncio
import functools
import json
import statistics
import subprocess
import sys

import contenders
import mock_model
from contenders import Bare, Shirube, cpu_seconds, history_for

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 9


def report(label, pairs):
    print(f"{label:<52} x{statistics.median(ours / bare for bare, ours in pairs):.2f}", flush=True)


async def warm(label, url, history=0, words=1):
    both = Bare(url), Shirube(url)
    actions = [
        each.stream if words > 1 else functools.partial(each.run, history_for(each, history))
        for each in both
    ]
    rounds = [[await cpu_seconds(each, words) for each in actions] for _ in range(ROUNDS + 1)]
    report(label, rounds[1:])
    await both[0].session.close()


def fresh(url, runs, labels):
    def measure(name):
        command = [sys.executable, contenders.__file__, name, url, str(runs)]
        return json.loads(subprocess.check_output(command))

    rounds = [(measure("Bare"), measure("Shirube")) for _ in range(ROUNDS)]
    for key, label in labels.items():
        report(label, [(bare[key], ours[key]) for bare, ours in rounds])


async def main(url):
    await warm("A run with one tool call: CPU", url())
    await warm("The same after 100 messages: CPU", url(), history=100)
    await warm("A run with 20 tool calls: CPU", url(calls=20))
    await warm("A stream of 2,000 deltas: CPU", url(calls=0, words=2000), words=2000)
    fresh(url(), 0, {"cold": "From process start to first answer: CPU"})
    at_once = "1,000 runs at once, 200 ms a model call"
    fresh(url(wait_ms=200), 1000, {"wall": f"{at_once}: wall", "memory": f"{at_once}: memory"})


if __name__ == "__main__":
    with mock_model.running() as url:
        asyncio.run(main(url))
