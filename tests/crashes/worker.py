"""A process that says "ready", waits for a line, and then does one job on a shared store."""

import asyncio
import sys
from pathlib import Path

from shirube import Agent, ApprovalError, FileSession, GuardrailTripwireError, guardrail, tool
from shirube.guardrails import allow, block
from shirube.testing import Reply, ScriptedProvider, call


@guardrail(stage="output")
def no_promises(check):
    return block("No promises.") if "guarantee" in check.text else allow()


def shop(where, folder):
    @tool(require_approval=True)
    async def refund(order: str):
        with (folder / "refunds").open("a") as ledger:
            ledger.write(f"{order}\n")
        return "refunded"

    async def count():
        await asyncio.sleep(0.005)
        return "counted"

    def model(request):
        last = request.messages[-1]
        if last.role == "user" and last.text.startswith("Refund"):
            return call("refund", order=last.text.split()[1])
        if last.role == "user":
            return Reply(calls=[call("count")], delay=0.005)
        if "promise" in request.messages[0].text:
            return "I guarantee a lifetime of refunds."
        return f"I saw {len(request.messages)} messages."

    keeps = {"session": FileSession("chat", where)} if where.endswith(".json") else {"store": where}
    options = {"tools": [refund, count], "output_guardrails": [no_promises], **keeps}
    return Agent("shop", provider=ScriptedProvider(model), **options)


async def main(where, folder, job, argument):
    agent = shop(where, Path(folder))
    print("ready", flush=True)
    sys.stdin.readline()
    who = {"user_id": "ada", "session_id": "chat"}
    try:
        if job == "chat":
            await asyncio.gather(*(agent.run(f"{argument} {n}", **who) for n in range(10)))
        elif job == "promise":
            await agent.run("Refund 9 and promise", approval=lambda request: True, **who)
        else:
            await agent.approve(argument, by="maria")
    except (ApprovalError, GuardrailTripwireError) as error:
        print(error.code)
    else:
        print("done")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
