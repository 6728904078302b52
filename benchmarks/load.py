"""Two replicas on one PostgreSQL serve many turns, and one is killed midway. Linux only.

    python benchmarks/load.py --postgres URL [--sessions 1000] [--turns 10] [--clients 50]
                              [--remember] [--conversations]

Each turn calls one tool that has a side effect. Clients send each request to either replica, and
retry with the same idempotency key. Afterwards every session is read back and audited, and the exit
status is 1 if a turn was lost or doubled, a tool repeated, or memory grew.

With --conversations, clients post each message to either replica, and follow the conversation's
feed on either until it is answered. They resume from their cursor when a replica dies.

Memory is judged by the blocks that Python still holds, when idle and after a collection, at 70% of
the turns and at the end. Resident size, which also depends on the allocator, is only shown.

The replicas reach PostgreSQL through a relay that counts what crosses the wire. The figures for
its log and CPU are the whole server's, so use a server on this machine that has nothing else to do.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import multiprocessing
import os
import random
import re
import signal
import socket
import statistics
import sys
import tempfile
import time
import uuid
from collections import Counter, defaultdict, deque
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psycopg
import uvicorn
from aiohttp import web
from starlette.responses import JSONResponse

from shirube import Agent, GraphRuntime, Store
from shirube.history import is_from_runtime
from shirube.serve import create_app

PROMPT = "Ticket {}: the parcel that I ordered last week came with a dent. Please tell the depot."
RESULT = "The depot has the note, and will look at the parcel's route and its packing today. " * 3
DONE = (
    "I have told the depot. They will look into how the parcel was packed, and write to you. " * 3
)
IN_DOUBT = "I cannot tell whether the depot got the note, so a colleague will check."
MOST_TRIES = 5
MOST_GROWTH = 2  # Blocks a turn. A turn's messages alone, if they leaked, would be about 40.
FEWEST_TURNS_TO_JUDGE_MEMORY = 10_000  # Until then, a replica's cache of sessions is filling.


class Turn(NamedTuple):
    ticket: str
    user: str
    output: str
    tries: int
    seconds: float


def ticket_in(prompt):
    """A prompt on the wire is a list of parts if the runtime has added context to it."""
    return re.findall(r"Ticket ([\w-]+):", str(prompt))[-1]


def serve_model(listener):
    """A stubborn model: it calls the tool until that succeeds or is held for approval."""

    async def complete(request):
        body = await request.json()
        last = body["messages"][-1]["content"]
        if RESULT in last or "awaiting approval" in last:
            message, reason = {"content": DONE if RESULT in last else IN_DOUBT}, "stop"
        else:
            prompt = next(m["content"] for m in reversed(body["messages"]) if m["role"] == "user")
            function = {"name": "notify", "arguments": json.dumps({"ticket": ticket_in(prompt)})}
            calls = [{"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}]
            calls[0]["index"] = 0
            message, reason = {"tool_calls": calls}, "tool_calls"
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
        usage = {"prompt_tokens": 500, "completion_tokens": 50}
        reply = {"model": body["model"], "choices": [choice], "usage": usage}
        if not body.get("stream"):
            return web.json_response(reply)
        choice["delta"] = choice.pop("message")
        events = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"
        return web.Response(text=events, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    web.run_app(app, sock=listener, print=None)


def serve_replica(listener, store, model_url, ledger, remember, doomed):
    """Once `doomed` is set, it dies at the worst moment: just after a side effect."""

    async def notify(ticket: str) -> str:
        """Tell the depot about a ticket."""
        with ledger.open("a") as lines:
            lines.write(f"{ticket}\n")
        if doomed is not None and doomed.value:
            os.kill(os.getpid(), signal.SIGKILL)
        return RESULT

    async def auth(request):
        return request.headers.get("x-user")

    async def blocks(request):
        gc.collect()
        return JSONResponse(sys.getallocatedblocks())

    model = {"model": "gpt-6-luna", "base_url": model_url, "api_key": "dummy"}
    features = {"memory": True, "graph": GraphRuntime(extractor="rules")} if remember else {}
    agent = Agent("support", "Be brief.", tools=[notify], store=store, **model, **features)
    app = create_app(agent, auth=auth)
    app.add_route("/blocks", blocks)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


class Relay:
    """Counts what PostgreSQL says: `Z` ends a round trip, and `C` a statement."""

    def __init__(self, host, port):
        self.server, self.counts = (host, port), Counter()

    async def connect(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection(*self.server)
        with contextlib.suppress(asyncio.CancelledError):  # At exit, which asyncio would log.
            await asyncio.gather(
                self._copy(from_client, to_server, "sent"),
                self._copy(from_server, to_client, "received"),
            )

    async def _copy(self, reader, writer, direction):
        unread = b""
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)
                self.counts[direction] += len(data)
                if direction == "received":
                    unread = self._count_messages(unread + data)

    def _count_messages(self, data):
        at = 0
        while len(data) >= at + 5:
            end = at + 1 + int.from_bytes(data[at + 1 : at + 5])
            if end > len(data):
                break
            self.counts[chr(data[at])] += 1
            at = end
        return data[at:]


def status_of(pid):
    """The fields of /proc/PID/stat that follow the name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_seconds(pid):
    """Of a process and its children, living and dead."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            fields = status_of(path.name)
            if str(pid) in (path.name, fields[1]):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid):
    return int(status_of(pid)[21]) * os.sysconf("SC_PAGE_SIZE")


def server_totals(admin, schema):
    wal, disk = admin.execute(
        "SELECT pg_current_wal_lsn() - '0/0', sum(pg_total_relation_size(oid)) FROM pg_class"
        " WHERE relkind = 'r' AND relnamespace = to_regnamespace(%s)",
        [schema],
    ).fetchone()
    totals = Counter(wal=int(wal), disk=int(disk))
    backend = admin.info.backend_pid
    with contextlib.suppress(OSError):  # A server in a container numbers its processes otherwise.
        if Path(f"/proc/{backend}/comm").read_text().strip() == "postgres":
            totals["cpu"] = cpu_seconds(status_of(backend)[1])
    return totals


class Clients:
    """Each takes the session that has waited longest, so all sessions are live throughout."""

    def __init__(self, http, urls, sessions, after_turn):
        self.turns = []
        self._waiting = deque((f"user{session}", 0) for session in range(sessions))
        self._http, self._urls, self._after_turn = http, urls, after_turn
        self._random = random.Random(0)

    async def run(self, count, clients):
        """Take `count` more turns, `clients` at a time."""
        left = iter(range(count))

        async def client():
            for _ in left:
                user, number = self._waiting.popleft()
                self.turns.append(await self._turn(user, number))
                self._after_turn(len(self.turns))
                self._waiting.append((user, number + 1))

        await asyncio.gather(*(client() for _ in range(min(clients, len(self._waiting)))))

    async def _turn(self, user, number):
        ticket, start = f"{user}-t{number}", time.perf_counter()
        prompt = PROMPT.format(ticket) + ("" if number else f" I am {user}@example.com.")
        headers = {"X-User": user, "Idempotency-Key": ticket}
        for tries in range(1, MOST_TRIES + 1):
            try:
                output = await self._ask(prompt, headers)
            except aiohttp.ClientError:  # As a load balancer would, stop using a dead replica.
                self._urls = [url for url in self._urls if await self._is_healthy(url)]
                continue
            if output is not None:
                return Turn(ticket, user, output, tries, time.perf_counter() - start)
        sys.exit(f"{ticket} had no answer after {MOST_TRIES} tries.")

    async def _ask(self, prompt, headers):
        """The answer, or `None` if the turn should be tried again."""
        reply = await self._post("/runs", {"prompt": prompt, "session_id": "chat"}, headers)
        return reply and reply["output"]

    async def _post(self, path, body, headers):
        url = self._random.choice(self._urls) + path
        async with self._http.post(url, json=body, headers=headers) as response:
            reply = await response.json()
        if response.ok:
            return reply
        if not reply["error"]["retryable"]:
            sys.exit(f"{headers} failed: {reply}")
        await asyncio.sleep(int(response.headers.get("Retry-After", 1)))
        return None

    async def _is_healthy(self, url):
        with contextlib.suppress(aiohttp.ClientError):
            async with self._http.get(f"{url}/health"):
                return True
        return False


class ConversationClients(Clients):
    """They send with a 202, and read the feed. `seen` is each user's messages, as they arrived."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.seen, self._cursors = defaultdict(list), {}

    async def _ask(self, prompt, headers):
        if not await self._post("/conversations/chat/messages", {"prompt": prompt}, headers):
            return None
        user, url = headers["X-User"], self._random.choice(self._urls)
        seen, query = self.seen[user], {"after": self._cursors.get(user, "")}
        path = f"{url}/conversations/chat/events"
        async with self._http.get(path, params=query, headers=headers) as response:
            async for line in response.content:
                field, _, value = line.decode().strip().partition(": ")
                if field == "id":
                    cursor = value
                elif field == "data":
                    self._cursors[user] = cursor
                    if message := json.loads(value).get("message"):
                        seen.append(message)
                        if message["role"] != "user":
                            return message["text"]
        return None

    async def audit(self):
        """Each user must have been sent exactly what a fresh read gives."""
        faults = []
        for user, seen in self.seen.items():
            url = f"{self._urls[-1]}/conversations/chat?limit=1000"
            async with self._http.get(url, headers={"X-User": user}) as response:
                if (await response.json())["messages"] != seen:
                    faults.append(f"The feed of {user} differs from their transcript.")
        return faults


def audit(turns, histories, effects):
    """What went wrong, given what clients were told, each user's session, and the tool's ledger."""
    faults, told = [], {user: [] for user in histories}
    for turn in turns:
        told[turn.user] += [turn.ticket, turn.output]
        if effects[turn.ticket] > 1:
            faults.append(f"The tool repeated for {turn.ticket}.")
        elif not effects[turn.ticket] and turn.output != IN_DOUBT:
            faults.append(f"The tool never ran for {turn.ticket}.")
    for user, history in histories.items():
        spoken = (
            m for m in history if m.role != "tool" and not (m.tool_calls or is_from_runtime(m))
        )
        if [ticket_in(m.text) if m.role == "user" else m.text for m in spoken] != told[user]:
            faults.append(f"A turn of {user} was lost, doubled or out of order.")
    return faults


def report(turns, seconds, used, memory, effects):
    count = len(turns)
    each = {name: total / count for name, total in used.items()}
    cuts = statistics.quantiles([turn.seconds * 1000 for turn in turns], n=100, method="inclusive")
    doubted = [turn for turn in turns if turn.output == IN_DOUBT]
    print(f"{count:,} turns in {seconds:.1f} s: {count / seconds:.0f} a second")
    print(
        f"Latency: p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms, "
        f"longest {max(turn.seconds for turn in turns):.1f} s"
    )
    print(
        f"Retried: {sum(turn.tries > 1 for turn in turns)}. In doubt: {len(doubted)}, "
        f"of which the tool had run for {sum(effects[turn.ticket] for turn in doubted)}"
    )
    print(f"A turn: {each['Z']:.2f} round trips, {each['C']:.2f} statements")
    print(
        f"A turn's bytes: {each['sent']:,.0f} sent, {each['received']:,.0f} received, "
        f"{each.get('wal', 0):,.0f} of log, {each.get('disk', 0):,.0f} on disk"
    )
    server = f"{each['cpu'] * 1000:.2f} ms" if "cpu" in each else "unknown"
    print(f"A turn's CPU: replicas {each['replicas'] * 1000:.2f} ms, PostgreSQL {server}")
    print("Survivor's MiB at each tenth:", *(f"{size / 2**20:.1f}" for size in memory))


@contextlib.contextmanager
def serving(target, *arguments):
    """A process that has a port of its own on loopback, and its URL."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = multiprocessing.Process(target=target, args=(listener, *arguments))
        process.start()
    try:
        yield process, url
    finally:
        process.kill()
        process.join()


async def main(options):
    schema, total = f"benchmark_{uuid.uuid4().hex}", options.sessions * options.turns
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_context
        admin = enter(psycopg.connect(options.postgres, autocommit=True))
        stack.callback(admin.execute, f"DROP SCHEMA IF EXISTS {schema} CASCADE")
        relay = Relay(admin.info.host, admin.info.port)
        listener = enter(contextlib.closing(await asyncio.start_server(relay.connect, "127.0.0.1")))
        store = (
            f"{options.postgres}{'&' if '?' in options.postgres else '?'}"
            f"options=-csearch_path%3D{schema}&sslmode=disable&gssencmode=disable"
            f"&host=127.0.0.1&port={listener.sockets[0].getsockname()[1]}"
        )
        ledger = Path(enter(tempfile.TemporaryDirectory()), "ledger")
        _, model_url = enter(serving(serve_model))
        halfway, memory = multiprocessing.RawValue("b"), []
        replica = (serve_replica, store, model_url, ledger, options.remember)
        victim, first = enter(serving(*replica, halfway))
        survivor, second = enter(serving(*replica, None))
        connector = aiohttp.TCPConnector(limit=0)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        for url in (first, second):  # They have started, and made the tables, at the same moment.
            (await http.get(f"{url}/health", raise_for_status=True)).release()

        def totals():
            # A process that has died keeps its times until it is joined.
            spent = sum(cpu_seconds(replica.pid) for replica in (victim, survivor))
            return server_totals(admin, schema) + relay.counts + Counter(replicas=spent)

        def after_turn(done):
            if done == total // 2:
                halfway.value = True
            if done * 10 // total > len(memory):
                memory.append(resident_bytes(survivor.pid))

        kind = ConversationClients if options.conversations else Clients
        clients, before = kind(http, [first, second], options.sessions, after_turn), totals()
        start, last_part, blocks = time.perf_counter(), total * 3 // 10, []
        for count in (total - last_part, last_part):
            await clients.run(count, options.clients)
            async with http.get(f"{second}/blocks") as response:
                blocks.append(await response.json())
        seconds, used = time.perf_counter() - start, totals() - before

        effects = Counter(ledger.read_text().split())
        async with Store(store) as stored:
            users = {turn.user for turn in clients.turns}
            histories = {user: await stored.sessions.read(user, "chat") for user in users}
        faults = audit(clients.turns, histories, effects)
        if options.conversations:
            faults += await clients.audit()
        if victim.exitcode != -signal.SIGKILL:
            faults.append("The run was too short for a replica to be killed.")
    report(clients.turns, seconds, used, memory, effects)
    growth = (blocks[1] - blocks[0]) / last_part
    print(f"Survivor's blocks: {blocks[0]:,}, then {blocks[1]:,}: {growth:+.2f} a turn")
    if total >= FEWEST_TURNS_TO_JUDGE_MEMORY and growth > MOST_GROWTH:
        faults.append("Memory kept growing.")
    print("\n".join(faults[:20]) or "No turn was lost or doubled, and no tool repeated.")
    return bool(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgres", metavar="URL", required=True, help="a server on loopback")
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=10, help="in each session")
    parser.add_argument("--clients", type=int, default=50, help="requests under way at once")
    parser.add_argument("--remember", action="store_true", help="with memory and the graph")
    parser.add_argument("--conversations", action="store_true", help="in place of POST /runs")
    parser.add_argument("--seconds", type=float, default=900, help="give up after this long")
    options = parser.parse_args()
    if min(options.sessions, options.turns, options.clients) < 1:
        parser.error("sessions, turns and clients must be at least 1")
    if options.sessions * options.turns < 10:
        parser.error("there must be at least 10 turns in all")
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name.startswith(("OTEL_", "PG")):
            del os.environ[name]
    os.environ.update(
        SHIRUBE_VAULT_KEY=uuid.uuid4().hex, NO_PROXY="127.0.0.1", no_proxy="127.0.0.1"
    )
    multiprocessing.set_start_method("spawn")
    sys.exit(asyncio.run(asyncio.wait_for(main(options), options.seconds)))
