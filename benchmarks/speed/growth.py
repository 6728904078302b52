"""Whether Shirube's cost grows no faster than its work, and its memory not at all.

    python benchmarks/speed/growth.py [RUNS]

Linear growth shows as a ratio of 10 or less.
"""

import asyncio
import functools
import gc
import resource
import statistics
import sys

import mock_model
from contenders import Shirube, cpu_seconds, history_for

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000


async def tenfold(label, size, case):
    """`case(size)` gives an action, and how many words its answer has."""
    small, large = case(size), case(size * 10)
    rounds = [(await cpu_seconds(*small), await cpu_seconds(*large)) for _ in range(8)]
    ratio = statistics.median(after / before for before, after in rounds[1:])
    print(f"{f'{size * 10:,} {label}, against {size:,}':<60} x{ratio:.1f}", flush=True)


async def main(url):
    def history(size):
        ours = Shirube(url())
        return functools.partial(ours.run, history_for(ours, size)), 1

    def new_history(size):
        ours = Shirube(url())
        return lambda: ours.run(history_for(ours, size)), 1

    await tenfold("messages of history", 100, history)
    await tenfold("messages of history, none seen before", 100, new_history)
    await tenfold("tools", 50, lambda size: (Shirube(url(), size).run, 1))
    await tenfold("turns", 20, lambda size: (Shirube(url(calls=size)).run, 1))
    await tenfold("deltas", 2000, lambda size: (Shirube(url(calls=0, words=size)).stream, size))


async def memory(url):
    """Every prompt differs and holds an address, so nothing can stay flat by being cached."""
    ours = Shirube(url())
    for start in range(0, RUNS, 20):
        prompts = (f"I am c{n}@example.com. Where is my parcel?" for n in range(start, start + 20))
        assert set(await asyncio.gather(*(ours.run(prompt=each) for each in prompts))) == {" soon"}
        if (start + 20) % (RUNS // 5) == 0:
            gc.collect()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
            print(f"Peak memory after {start + 20:>7,} runs: {megabytes:.1f} MB", flush=True)


if __name__ == "__main__":
    with mock_model.running() as url:
        asyncio.run(memory(url))  # First, because a peak never comes down.
        asyncio.run(main(url))
