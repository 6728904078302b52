"""Workers that each die by SIGKILL at a seeded point of a refund conversation.

    python -m tests.crashes.victims STORE FOLDER COUNT

A point is a phase and a number of function calls and returns into it, on any thread. So a kill can
land anywhere, such as between two statements of a transaction.
"""

import asyncio
import json
import os
import random
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

from shirube import Agent, RunContext
from shirube.testing import ScriptedProvider, call

PHASES = [
    "taking the turn",
    "asking the model",
    "saving the call",
    "in the tool, before the refund",
    "in the tool, after the refund",
    "saving the result",
    "asking for the answer",
    "saving the answer",
]
PROMPT = "Refund order 9 to ada@example.com"


def turn_options(number):
    """Every other conversation gives its run an id."""
    run_id = f"run-{number}" if number // len(PHASES) % 2 else None
    return {"user_id": f"user-{number}", "session_id": "chat", "run_id": run_id}


def refund_tool(folder, enter=lambda phase: None):
    async def refund(ctx: RunContext, order: str):
        enter(PHASES[3])
        await asyncio.sleep(0)
        with (folder / f"{ctx.user_id}.refunds").open("a") as ledger:
            ledger.write(f"{order}\n")
        enter(PHASES[4])
        await asyncio.sleep(0)
        enter(PHASES[5])
        return "refunded"

    return refund


class Fuse:
    def __init__(self, report, target, steps):
        self.report, self.target, self.steps = report, target, steps
        self.phase, self.lit, self.counts = None, False, Counter()

    def enter(self, phase):
        self.phase, self.lit = phase, self.lit or phase == self.target

    def tick(self, *_):
        self.counts[self.phase] += 1
        self.steps -= self.lit
        if self.steps < 0:
            self.blow()

    def blow(self):
        sys.setprofile(None)
        with self.report.open("a") as report:  # Two threads may get here.
            print(self.phase, file=report)
        os.kill(os.getpid(), signal.SIGKILL)


async def converse(store, folder, number, fuse):
    async def model(request):
        last = request.messages[-1]
        if last.text == "Hello":
            return "Hello to you."
        fuse.enter(PHASES[1 if last.role == "user" else 6])
        await asyncio.sleep(0)
        fuse.enter(PHASES[2 if last.role == "user" else 7])
        return call("refund", order="9") if last.role == "user" else "It is done."

    tools = [refund_tool(folder, fuse.enter)]
    agent = Agent("shop", provider=ScriptedProvider(model), tools=tools, store=store)
    threading.setprofile(fuse.tick)
    await agent.run("Hello", **turn_options(number) | {"run_id": None})
    sys.setprofile(fuse.tick)
    fuse.enter(PHASES[0])
    await agent.run(PROMPT, **turn_options(number))


def in_child(work):
    if (child := os.fork()) == 0:
        try:
            work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main(store, folder, count):
    folder, rng = Path(folder), random.Random(0)
    # Once, so that no child spends its steps on imports. It also measures each phase.
    asyncio.run(converse(store, folder, -1, Fuse(None, None, 0)))
    sys.setprofile(None)

    def measure():
        fuse = Fuse(None, None, 0)
        asyncio.run(converse(store, folder, -2, fuse))
        sys.setprofile(None)
        (folder / "lengths").write_text(json.dumps({p: fuse.counts[p] for p in PHASES}))

    def die(number, phase, steps):
        fuse = Fuse(folder / f"user-{number}.killed", phase, steps)
        asyncio.run(converse(store, folder, number, fuse))
        fuse.blow()

    assert in_child(measure) == 0
    lengths = json.loads((folder / "lengths").read_text())
    for number in range(int(count)):
        phase = PHASES[number % len(PHASES)]
        point = (number, phase, rng.randrange(lengths[phase]))
        assert in_child(lambda point=point: die(*point)) == -signal.SIGKILL


if __name__ == "__main__":
    main(*sys.argv[1:])
