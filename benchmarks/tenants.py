"""What 1,000 tenants in use cost a process, against 10. And how fast a key is rotated.

    python benchmarks/tenants.py [--postgres URL] [--tenants N]

Each case makes the same number of runs, 50 at once, going round its tenants. Threads, files and
connections are the most that were open after a run. CPU time is this process's.
"""

import argparse
import asyncio
import os
import threading
import time
from pathlib import Path

from scratch import fresh_store, isolate

from shirube import Agent
from shirube.store.records import Owner, VaultEntry
from shirube.testing import ScriptedProvider

AT_ONCE, FEW, VALUES = 50, 10, 20_000


def open_handles():
    """How many SQLite files and TCP sockets this process has open. It needs Linux."""
    targets = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    rows = [line.split() for line in Path("/proc/self/net/tcp").read_text().splitlines()]
    tcp = {f"socket:[{row[9]}]" for row in rows}
    files = sum(target.endswith((".db", "-wal", "-shm")) for target in targets)
    return files, sum(target.rpartition("/")[2] in tcp for target in targets)


async def serve(store, tenants, runs):
    """The CPU seconds of one run, and the most threads, files and connections."""
    peak, slots = [0, 0, 0], asyncio.Semaphore(AT_ONCE)

    async def run(number):
        async with slots:
            tenant = store.tenant(f"tenant {number % tenants}")
            agent = Agent("desk", store=tenant, provider=ScriptedProvider(["Noted."]))
            await agent.run("I am ada@example.com", user_id="ada", session_id=str(number))
            peak[0] = max(peak[0], threading.active_count())
            if number % AT_ONCE == 0:
                peak[1:] = map(max, peak[1:], open_handles())

    started = time.process_time()
    await asyncio.gather(*map(run, range(runs)))
    return (time.process_time() - started) / runs, *peak


async def compare(postgres, many):
    costs = []
    for tenants in (FEW, many):
        async with fresh_store(postgres) as store:
            try:
                started = time.process_time()
                await serve(store, tenants, tenants)
                first = (time.process_time() - started) / tenants
                cost, threads, files, connections = await serve(store, tenants, many)
                costs.append(cost)
                print(
                    f"{tenants:5} tenants: {threads} threads, {files} file handles, {connections} "
                    f"connections. A run costs {cost / costs[0]:.1f} times the CPU, and a tenant's "
                    f"first {first / costs[0]:.1f} times."
                )
            finally:
                for name in await store.tenants() if postgres else ():
                    await store.drop_tenant(name)


async def rotate(postgres):
    async with fresh_store(postgres) as store:
        values = {f"[EMAIL_{n}]": VaultEntry(f"{n}@example.com", True) for n in range(VALUES)}
        await store._vault.save(Owner("ada"), values)
        os.environ["SHIRUBE_NEW_VAULT_KEY"] = os.urandom(16).hex()
        started = time.perf_counter()
        report = await store.rotate_key()
        print(f"Rotation: {report.values / (time.perf_counter() - started):,.0f} values a second.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", metavar="URL")
    parser.add_argument("--tenants", type=int, default=1000)
    options = parser.parse_args()
    isolate()
    asyncio.run(compare(options.postgres, options.tenants))
    asyncio.run(rotate(options.postgres))
