"""What a store costs, as ratios of this process's CPU time, worker threads included.

    python benchmarks/store.py [--postgres URL] [--quick]
    python benchmarks/store.py --growth {anonymous,users,sessions}

The cases of each comparison are interleaved, and a ratio is the median over the rounds. The model
is a server on loopback in another process or, which leaves only Shirube's own work, a script.
`--growth` shows instead whether the default store's memory levels off.
"""

import argparse
import asyncio
import itertools
import logging
import multiprocessing
import resource
import socket
import statistics
import sys
import time
import uuid

from scratch import fresh_store, isolate

from shirube import Agent
from shirube.store.database import Statement
from shirube.testing import ScriptedProvider, call

ROUNDS, TURNS, AT_ONCE = 25, 40, 10
WINDOW = 100
SIZE = {
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "postgres": "SELECT sum(pg_total_relation_size(oid)) FROM pg_class"
    " WHERE relkind = 'r' AND relnamespace = to_regnamespace(current_schema())",
}


def lookup_order(order_id: str) -> str:
    """Find an order."""
    return "It ships on Monday."


class Model(ScriptedProvider):
    def __init__(self, tool):
        def reply(request):
            self.requests.clear()
            asks = tool and request.messages[-1].role == "user"
            return call("lookup_order", order_id="9") if asks else "It ships on Monday."

        super().__init__(reply)


def serve_model(listener):
    from aiohttp import web

    async def complete(request):
        body = await request.json()
        message, reason = {"role": "assistant", "content": "It ships on Monday."}, "stop"
        if body.get("tools") and body["messages"][-1]["role"] == "user":
            function = {"name": "lookup_order", "arguments": '{"order_id": "9"}'}
            calls = [{"id": uuid.uuid4().hex, "type": "function", "function": function}]
            message, reason = {"role": "assistant", "tool_calls": calls}, "tool_calls"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        usage = {"prompt_tokens": 50, "completion_tokens": 8}
        return web.json_response({"model": body["model"], "choices": [choice], "usage": usage})

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    web.run_app(app, sock=listener, print=None)


def make_agent(store, url, tool):
    model = {"base_url": url, "api_key": "dummy"} if url else {"provider": Model(tool)}
    tools = [lookup_order] if tool else []
    return Agent("support", "Be brief.", model="gpt-6-luna", tools=tools, store=store, **model)


async def repeat(case, times):
    for _ in range(times):
        await case()


async def compare(label, base, other, reset=None, at_once=1):
    """Print the CPU time of a call of each, and their ratio."""
    times = ([], [])
    for _ in range(ROUNDS + 1):
        for case, spent in zip((base, other), times, strict=True):
            if reset:
                await reset()
            start = time.process_time()
            await asyncio.gather(*(repeat(case, TURNS // at_once) for _ in range(at_once)))
            spent.append((time.process_time() - start) / TURNS * 1000)
    ratio = statistics.median(b / a for a, b in list(zip(*times, strict=True))[1:])
    first, second = (statistics.median(spent[1:]) for spent in times)
    print(f"  {label:<46} {first:6.2f} ms {second:6.2f} ms   x{ratio:.2f}")


async def with_and_without(store, model_url):
    print("A session's first turn, without a store and with one:")
    models = [(model_url, 1), (model_url, AT_ONCE), (None, 1)]
    for (url, at_once), tool in itertools.product(models, [True, False]):
        bare, stored = make_agent(None, url, tool), make_agent(store, url, tool)

        def ask(agent, **session):
            return agent.run("Where is order 9?", user_id="ada", **session)

        model = "HTTP" if url else "scripted"
        await compare(
            f"{model} model, {'a' if tool else 'no'} tool call, {at_once} at a time",
            lambda bare=bare: ask(bare),
            lambda stored=stored: ask(stored, session_id=uuid.uuid4().hex),
            at_once=at_once,
        )


async def traffic(store):
    async def counts():
        [[(size,)]] = await store._db.read(Statement(SIZE[store._db.dialect]))
        return store._db.round_trips, store._db.statements, size

    agent, turns = make_agent(store, None, True), ROUNDS * TURNS
    before = await counts()
    for turn in range(turns):
        await agent.run("Where is order 9?", user_id=f"u{turn // 10}", session_id="chat")
    trips, statements, size = ((b - a) / turns for a, b in zip(before, await counts(), strict=True))
    print(
        f"A turn with one tool call: {trips:.1f} round trips, {statements:.1f} statements, "
        f"{size:,.0f} bytes on disk."
    )


async def populate(store, sessions, length):
    """Many short sessions, each with a run, and one long one whose window is its last messages."""
    await make_agent(store, None, False).run("Where is order 9?", user_id="ada", session_id="long")
    numbers = (
        "WITH RECURSIVE n (i) AS (SELECT CAST(? AS BIGINT)"
        " UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?)"
    )
    batch = []
    for table in ("sessions", "messages", "runs"):
        columns = await store._db.submit(lambda connection, table=table: connection.columns(table))
        varied = {"user_id": "'user' || i", "session_id": "'chat' || i", "id": "'run' || i"}
        varied["started_at"] = "started_at - i"
        values = ", ".join(varied.get(column, column) for column in columns)
        sql = f"{numbers} INSERT INTO {table} SELECT {values} FROM n, {table}"
        batch.append(Statement(sql, (1, sessions)))
    longer = (
        f"{numbers} INSERT INTO messages SELECT user_id, session_id, i, turn, body"
        " FROM n, messages WHERE user_id = 'ada' AND session_id = 'long' AND seq = i % 2"
    )
    await store._db.write(*batch, Statement(longer, (2, length)))
    if store._db.dialect == "postgres":  # As autovacuum would have by now.
        await store._db.write(Statement("ANALYZE sessions, messages, runs"))


async def small_and_large(small, large, sessions):
    print(f"A window of {WINDOW} messages: 10 sessions, and {sessions:,} with 10,000 in this one:")
    await populate(small, 10, WINDOW)
    await populate(large, sessions, 10_000)
    agents = {store: make_agent(store, None, False) for store in (small, large)}
    lengths = {small: WINDOW, large: 10_000}

    async def rewind():
        where = "user_id = 'ada' AND session_id = 'long'"
        for store, length in lengths.items():
            await store._db.write(
                Statement(f"DELETE FROM messages WHERE {where} AND seq >= ?", (length,)),
                Statement(
                    f"UPDATE sessions SET length = ?, window_start = ? WHERE {where}",
                    (length, length - WINDOW),
                ),
            )

    def turn(store, cold):
        if cold:  # As when each turn reaches a replica that has not seen the session.
            store._engine.leases.windows.clear()
        return agents[store].run("And order 10?", user_id="ada", session_id="long")

    for label, cold in [("a turn, in the same process", False), ("a turn, read afresh", True)]:
        await compare(label, lambda c=cold: turn(small, c), lambda c=cold: turn(large, c), rewind)

    async def browse(store):
        await store.runs.list(limit=10)
        await store.runs.list(user_id="user7")
        await store.runs.list(status="failed")
        await store.runs.list(min_cost=1)
        await store.runs.get("run7")

    await compare("listing and opening runs", lambda: browse(small), lambda: browse(large))


async def growth(kind, runs):
    """Peak memory over runs with no store, each with a new address and, by `kind`, a new owner."""
    logging.getLogger("shirube.store").setLevel(logging.ERROR)
    agent, peaks = make_agent(None, None, False), []
    for number in range(runs + 1):
        owner = {"users": {"user_id": f"u{number}"}, "sessions": {"session_id": f"s{number}"}}
        story = " It was due on Monday." * 150 if kind == "sessions" else ""
        await agent.run(f"I am c{number}@example.com. Where is it?{story}", **owner.get(kind, {}))
        if number % (runs // 5) == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            peaks.append(peak / (2**20 if sys.platform == "darwin" else 2**10))
            print(f"After {number:>7,} runs: {peaks[-1] - peaks[0]:+.1f} MiB", flush=True)


async def main(options, model_url):
    if options.growth:
        await growth(options.growth, 100 if options.quick else 100_000)
        return
    async with fresh_store(options.postgres) as store:
        await traffic(store)
        await with_and_without(store, model_url)
    async with fresh_store(options.postgres) as small, fresh_store(options.postgres) as large:
        await small_and_large(small, large, 1000 if options.quick else 100_000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgres", metavar="URL", help="use this server rather than SQLite")
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    parser.add_argument("--growth", choices=["anonymous", "users", "sessions"])
    options = parser.parse_args()
    if options.quick:
        ROUNDS, TURNS = 1, AT_ONCE
    isolate()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        multiprocessing.Process(target=serve_model, args=(listener,), daemon=True).start()
        asyncio.run(main(options, f"http://127.0.0.1:{listener.getsockname()[1]}"))
