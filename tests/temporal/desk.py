"""A refund desk and, run as a program, a worker for it whose refunds never return.

python -m tests.temporal.desk ADDRESS TASK_QUEUE STORE LEDGER
"""

import asyncio
import sys
from pathlib import Path

from temporalio.client import Client

from shirube import Agent, RunContext, tool
from shirube.temporal import create_worker
from shirube.testing import ScriptedProvider, call


def stubborn(request):
    """Tries the refund again whenever it sees no success."""
    last = request.messages[-1].text
    if "Refunded" in last:
        return "It is done."
    return "Someone will check." if "awaiting approval" in last else call("refund", order="9")


class Desk:
    """A refund takes effect at once, and returns when `go` is set."""

    def __init__(self, store, ledger, *, idempotent=False):
        self.ledger, self.go, self.stopped = Path(ledger), asyncio.Event(), False
        self.ledger.touch()

        @tool(idempotent=idempotent)
        async def refund(ctx: RunContext, order: str) -> str:
            """Refund an order."""
            with self.ledger.open("a") as lines:
                print(ctx.idempotency_key, file=lines)
            try:
                await self.go.wait()
            except asyncio.CancelledError:
                self.stopped = True
                raise
            return f"Refunded order {order}."

        self.agent = Agent("desk", provider=ScriptedProvider(stubborn), tools=[refund], store=store)

    def refunds(self):
        """The idempotency key of each refund so far, by any process."""
        return self.ledger.read_text().split()


async def main(address, task_queue, store, ledger):
    agent = Desk(store, ledger).agent
    await create_worker(await Client.connect(address), agent, task_queue=task_queue).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
