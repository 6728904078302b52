"""What `evaluate` adds to the CPU of the runs themselves, and how often `compare` is right.

python benchmarks/evals.py
"""

import asyncio
import random
import statistics
import time
from collections import Counter

from shirube import Agent, Store, tool
from shirube.evals import Case, Report, called, compare, evaluate, not_called, says
from shirube.testing import ScriptedProvider, call

CASES, TRIALS, ROUNDS = 50, 4, 9
# How many of tau-bench's 50 airline tasks GPT-4o passed 0, 1, 2, 3 and 4 times out of four.
RATES = [passes / 4 for passes, tasks in enumerate([14, 12, 10, 4, 10]) for _ in range(tasks)]


@tool
async def refund(order_id: str) -> str:
    return "Refunded."


@tool
async def cancel(order_id: str) -> str:
    return "Cancelled."


def reply(request):
    last = request.messages[-1]
    return "It is refunded." if last.role == "tool" else call("refund", order_id=last.text[13:])


def new_agent():
    """The model takes no CPU at all, which is the worst case for the ratio."""
    return Agent("shop", provider=ScriptedProvider(reply), tools=[refund, cancel], store=Store())


def cases_of(turns):
    return [
        Case(
            f"case {number}",
            [f"Refund order {number}"] * turns,
            tools={"refund": [{"arguments": {"order_id": number}, "result": "Refunded."}]},
            expect=[called("refund", order_id=number), not_called("cancel"), says("refunded")],
            user_id=f"user {number}",
        )
        for number in range(CASES)
    ]


async def plainly(agent, cases):
    jobs = ((case, trial) for trial in range(TRIALS) for case in cases)

    async def work():
        for case, trial in jobs:
            for turn in case.turns:
                result = await agent.run(turn, user_id=case.user_id, session_id=f"trial {trial}")
                assert result.output == "It is refunded."

    await asyncio.gather(*(work() for _ in range(4)))


async def evaluated(agent, cases):
    assert (await evaluate(agent, cases, trials=TRIALS)).passed


async def cpu(work, cases):
    agent = new_agent()
    await agent.run("Refund order 0", session_id="warm")  # The plain runs' store is open already.
    began = time.process_time()
    await work(agent, cases)
    return time.process_time() - began


async def report_overhead():
    for turns in (1, 4):
        cases = cases_of(turns)
        rounds = [(await cpu(plainly, cases), await cpu(evaluated, cases)) for _ in range(ROUNDS)]
        ratio = statistics.median(harness / plain for plain, harness in rounds)
        each = statistics.median(plain for plain, _ in rounds) / CASES / TRIALS * 1000
        print(f"{turns} turn(s) a case: {ratio:.2f} times the plain runs' {each:.2f} ms a trial")


def report_verdicts():
    rng = random.Random(19)
    changes = {
        "no change": RATES,
        "15 points lost in proportion": [rate * 0.27 / 0.42 for rate in RATES],
        "15 points lost evenly": [max(0, rate - 7.5 / 36) for rate in RATES],
        "15 points lost by 8 cases": [*RATES[:42], 0.5, *[0] * 7],
    }

    def simulate(rates, trials):
        return Report({n: [rng.random() < p for _ in range(trials)] for n, p in enumerate(rates)})

    for name, after in changes.items():
        for trials in (1, 4, 8):
            seen = [compare(simulate(RATES, trials), simulate(after, trials)) for _ in range(1000)]
            verdicts = Counter(each.verdict for each in seen)
            size = statistics.fmean(each.detectable for each in seen)
            print(f"{name}, {trials} trial(s): {dict(verdicts)}, detectable {size:.3f}")


if __name__ == "__main__":
    asyncio.run(report_overhead())
    report_verdicts()
