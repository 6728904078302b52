"""What the studio's pages cost with 100,000 runs stored, against 1,000.

    python benchmarks/studio.py [--postgres URL] [--quick]

A page's cost is the time for all of the requests that it makes, over HTTP on loopback. It is wall
time, so that a database server's work counts. The two stores take turns, and each figure is the
quickest of the rounds, which is the one that other programs disturbed least.
"""

import argparse
import asyncio
import contextlib
import time

import aiohttp
from scratch import fresh_store, isolate
from yarl import URL

from shirube import Agent
from shirube.store.database import Statement
from shirube.studio.context import StudioContext
from shirube.studio.launching import serving
from shirube.testing import ScriptedProvider, call

FEW, MANY, ROUNDS = 1000, 100_000, 60
# The i-th copy of a run. Both stores gain 1,000 runs a day, so the larger has the longer past.
VARIED = {
    "id": "'run' || i",
    "user_id": "'user' || (i / 50)",
    "session_id": "'chat' || (i / 5)",
    "agent": "'agent' || (i % 3)",
    "started_at": "started_at - i * 86.4",
    "status": "CASE i % 19 WHEN 0 THEN 'failed' ELSE 'completed' END",
    "cost_usd": "(i * 7919 % 1000) / 10000.0",
}


def lookup_order(order_id: str) -> str:
    """Find an order."""
    return "It ships on Monday."


async def populate(store, count):
    """Records one real run, with its session, and copies them. Gives that run."""
    model = ScriptedProvider([call("lookup_order", order_id="9"), "It ships on Monday."])
    agent = Agent("support", "Be brief.", provider=model, tools=[lookup_order], store=store)
    await agent.run("Where is order 9?", user_id="ada", session_id="chat", run_id="real")
    numbers = (
        "WITH RECURSIVE n (i) AS (SELECT CAST(1 AS BIGINT)"
        " UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?)"
    )
    for table, which in {"runs": "true", "sessions": "i % 5 = 0", "messages": "i % 5 = 0"}.items():
        columns = await store._db.submit(lambda connection, table=table: connection.columns(table))
        values = ", ".join(VARIED.get(column, column) for column in columns)
        copies = f"SELECT {values} FROM n, {table} WHERE {which} ORDER BY i DESC"
        await store._db.write(Statement(f"{numbers} INSERT INTO {table} {copies}", (count,)))
    if store._db.dialect == "postgres":  # As autovacuum would have by now.
        await store._db.write(Statement("ANALYZE sessions, messages, runs"))
    return await store.runs.get("real")


def pages(run):
    """The requests that each page makes."""

    def listing(page=None, days=None, **filters):
        chart = filters | ({"days": days} if days else {})
        return [("runs", filters | (page or {})), ("activity", chart)]

    step = max(at for at, trace in enumerate(run.traces) if trace.name == "model.call")
    return {
        "The list, with its chart": listing(),
        "A run's page": [("run", {"id": run.id}), ("sent", {"id": run.id, "step": step})],
        "The list, ten pages back": listing({"before": run.started_at - 43_200}),
        "One user's runs": listing(user_id="user7"),
        "One session's runs": listing(session_id="chat7"),
        "One agent's runs, a third of all": listing(agent="agent1"),
        "Failed runs, 5%": listing(status="failed"),
        "The costliest 5%": listing(min_cost=0.095),
        "The costliest 1%": listing(min_cost=0.099),
        "Failed runs of one agent": listing(status="failed", agent="agent1"),
        "Filters that never match together": listing(status="failed", agent="support"),
        "The chart over 24 hours": listing(days=1),
        "The chart over 30 days": listing(days=30),
    }


@contextlib.asynccontextmanager
async def studio_with(count, postgres):
    """Gives the names of the pages, and a function that loads one."""
    async with fresh_store(postgres) as store:
        requests = pages(await populate(store, count))
        async with serving(StudioContext.of(None, store)) as address:
            url = URL(address)
            token = {"Authorization": f"Bearer {url.query['token']}"}
            async with aiohttp.ClientSession(headers=token, raise_for_status=True) as http:

                async def load(page):
                    """The milliseconds that it took, and how many runs it charts."""
                    start, charted = time.perf_counter(), 0
                    for path, query in [("overview", {}), *requests[page]]:
                        async with http.get(url.origin() / "api" / path, params=query) as response:
                            periods = (await response.json()).get("periods", ())
                        charted += sum(period["runs"] for period in periods)
                    return (time.perf_counter() - start) * 1000, charted

                yield [*requests], load


async def main(postgres):
    async with (
        studio_with(FEW, postgres) as (names, small),
        studio_with(MANY, postgres) as (_, large),
    ):
        print(f"{'Runs stored':<36}{FEW:>11,}{MANY:>11,}  Ratio  Runs charted")
        rounds = {page: [] for page in names}
        for page in names * ROUNDS:
            rounds[page].append((await small(page), await large(page)))
        for page, pairs in rounds.items():
            (few, few_runs), (many, many_runs) = map(min, zip(*pairs, strict=True))
            print(
                f"{page:<36}{few:8.2f} ms{many:8.2f} ms {many / few:6.2f}"
                f"  {few_runs:,} and {many_runs:,}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgres", metavar="URL", help="use this server rather than SQLite")
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    options = parser.parse_args()
    if options.quick:
        MANY, ROUNDS = 2 * FEW, 1
    isolate()
    asyncio.run(main(options.postgres))
