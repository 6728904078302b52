"""What live conversations cost: how soon text reaches a follower, idle followers, and a turn's CPU.

    python benchmarks/conversations.py [--postgres URL] [--followers 2000] [--rounds 15]

With no URL the store is a SQLite file. The model is a mock on loopback, in a process of its own,
that speaks OpenAI's streams. The exit status is 1 if a figure is past its limit. Linux only.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import multiprocessing
import os
import socket
import statistics
import sys
import time
from pathlib import Path

from aiohttp import web
from scratch import fresh_store, isolate

from shirube import Agent
from shirube.store.database import Statement

DELTAS = 300
SECONDS_BETWEEN_DELTAS = 0.01
IDLE_SECONDS = 5
LETTERS = "abcdefghij"


def serve_model(listener):
    """Each delta is the time at which it was sent, in letters so that no guardrail holds it."""

    async def complete(request):
        paced = (await request.json())["messages"][-1]["content"] == "paced"
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(DELTAS):
            word = f"{time.monotonic_ns() // 10**5}".translate(str.maketrans("0123456789", LETTERS))
            await response.write(chunk({"content": f" {word}"}))
            if paced:
                await asyncio.sleep(SECONDS_BETWEEN_DELTAS)
        await response.write(chunk({}, "stop") + b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    web.run_app(app, sock=listener, print=None, handler_cancellation=True)


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps({'model': 'gpt-6-luna', 'choices': [choice]})}\n\n".encode()


def desk(store, url):
    return Agent(
        "desk", "Be brief.", model="gpt-6-luna", base_url=url, api_key="dummy", store=store
    )


async def delays(chat, turns):
    """Milliseconds from the model's sending of a delta to a follower's having the text it released.

    The output guardrails hold each word until the next begins, so a word is timed from then.
    """
    found, words, arrived = [], [], []
    async with contextlib.aclosing(chat.follow()) as updates:
        async for update in updates:
            if update.type == "text.streamed":
                new = update.data["delta"].split()
                words += new
                arrived += [time.monotonic_ns() // 10**5] * len(new)
            elif update.type == "run.completed":
                sent = [int(word.translate(str.maketrans(LETTERS, "0123456789"))) for word in words]
                assert len(sent) == DELTAS
                found += [(at - since) / 10 for at, since in zip(arrived, sent[1:], strict=False)]
                words, arrived = [], []
                if len(found) >= turns * (DELTAS - 1):
                    break
    return found


def follow_elsewhere(location, url, turns, pipe):
    async def follow():
        async with desk(location, url) as agent:
            following = asyncio.create_task(delays(agent.conversation("timed"), turns))
            await asyncio.sleep(0.3)
            pipe.send("ready")
            pipe.send(await following)

    asyncio.run(follow())


async def latency(agent, url, turns=3):
    ours, theirs = multiprocessing.Pipe()
    arguments = (agent.store.location, url, turns, theirs)
    replica = multiprocessing.Process(target=follow_elsewhere, args=arguments, daemon=True)
    replica.start()
    await asyncio.to_thread(ours.recv)
    chat = agent.conversation("timed")
    near = asyncio.create_task(delays(chat, turns))
    for _ in range(turns):
        await chat.send("paced")
        await chat.wait()
    both = await near, await asyncio.to_thread(ours.recv)
    return [statistics.quantiles(each, n=20)[-1] for each in both]


def stop_elsewhere(location, url, pipe):
    async def stop():
        async with desk(location, url) as agent:
            pipe.send("ready")
            while session_id := await asyncio.to_thread(pipe.recv):
                pipe.send(time.monotonic())
                await agent.conversation(session_id).stop()

    asyncio.run(stop())


async def stop_delay(agent, url, tries=5):
    """The most milliseconds from a `stop` in another process to the end of the run."""
    ours, theirs = multiprocessing.Pipe()
    arguments = (agent.store.location, url, theirs)
    multiprocessing.Process(target=stop_elsewhere, args=arguments, daemon=True).start()
    await asyncio.to_thread(ours.recv)
    found = []
    for number in range(tries):
        chat, asked = agent.conversation(f"stopped {number}"), False
        await chat.send("paced")
        async with contextlib.aclosing(chat.follow()) as updates:
            async for update in updates:
                assert update.type != "run.completed"
                if update.type == "text.streamed" and not asked:
                    asked = True
                    ours.send(f"stopped {number}")
                elif update.type == "run.failed":
                    found.append((time.monotonic() - ours.recv()) * 1000)
                    break
    ours.send(None)
    return max(found)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def connections(store):
    if store._db.dialect == "sqlite":
        return sum(it.resolve().name == "store.db" for it in Path("/proc/self/fd").iterdir())
    return sum("socket:" in str(it.resolve()) for it in Path("/proc/self/fd").iterdir())


async def idle(agent, count):
    """A core's share, and the bytes for each follower, of conversations that have had one turn."""
    await agent.run("quick", user_id="first", session_id="idle", on_event=lambda event: None)
    for table, columns in [("sessions", "length, updated_at"), ("messages", "seq, turn, body")]:
        copy = f"""INSERT INTO {table} (user_id, session_id, {columns})
            SELECT ?, session_id, {columns} FROM {table} WHERE user_id = 'first'"""
        await agent.store._db.write(Statement(copy, [(f"u{n}",) for n in range(count)], many=True))
    before, caught_up = resident_bytes(), asyncio.Semaphore(0)

    async def follow(user):
        async for update in agent.conversation("idle", user_id=user).follow():
            if update.type == "run.completed":
                caught_up.release()

    followers = []
    for number in range(count):  # One at a time, as clients arrive.
        followers.append(asyncio.create_task(follow(f"u{number}")))
        await caught_up.acquire()
    each, held = (resident_bytes() - before) / count, connections(agent.store)
    start, used = time.perf_counter(), time.process_time()
    await asyncio.sleep(IDLE_SECONDS)
    share = (time.process_time() - used) / (time.perf_counter() - start)
    for follower in followers:
        follower.cancel()
    await asyncio.wait(followers)
    return share, each, held


async def turn_ratio(agent, prompt, rounds, turns, at_once):
    """The CPU of turns through `send`, over that of the same through `run_stream`."""
    names = (f"s{number}" for number in range(10**9))

    async def streamed(user):
        async for _ in agent.run_stream(prompt, user_id=user, session_id=prompt):
            pass

    async def sent(user):
        chat = agent.conversation(prompt, user_id=user)
        await chat.send(prompt)
        await chat.wait()

    async def cpu(way):
        start = time.process_time()
        for _ in range(turns):
            await asyncio.gather(*(way(f"{at_once}{next(names)}") for _ in range(at_once)))
        return (time.process_time() - start) / turns / at_once

    pairs = [(await cpu(streamed), await cpu(sent)) for _ in range(rounds)]
    ratio = statistics.median(live / plain for plain, live in pairs)
    return ratio, statistics.median(plain for plain, _ in pairs) * 1000


async def main(options, url):
    misses = []

    def report(what, value, limit, unit):
        print(f"{what}: {value:,.2f}{unit}" + (f" (limit {limit:g})" if limit else ""))
        misses.extend([what] * (bool(limit) and value > limit))

    async with fresh_store(options.postgres) as store, desk(store, url) as agent:
        near, far = await latency(agent, url)
        report("Delta to a follower in the same process, p95", near, 20, " ms")
        report("Delta to a follower in another process, p95", far, 300, " ms")
        slowest = await stop_delay(agent, url)
        report("From a stop in another process to the run's end, at most", slowest, 1000, " ms")
        ratio, plain = await turn_ratio(agent, "quick", options.rounds, 10, 1)
        report(f"CPU of a turn, against run_stream's {plain:.1f} ms", ratio, 1.5, " times")
        ratio, plain = await turn_ratio(agent, "paced", 3, 1, 10)
        report(f"The same over 3 s, ten at once, against {plain:.1f} ms", ratio, 1.5, " times")
        share, each, held = await idle(agent, options.followers)
        report(f"{options.followers:,} idle followers", share * 100, 5, "% of a core")
        report("Memory for each", each / 1000, 50, " kB")
        report("Open connections to the store, or sockets", held, None, "")
    return bool(misses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgres", metavar="URL", help="a server on loopback")
    parser.add_argument("--followers", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    isolate()
    multiprocessing.set_start_method("spawn")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        multiprocessing.Process(target=serve_model, args=(listener,), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    sys.exit(asyncio.run(asyncio.wait_for(main(options, url), 300)))
