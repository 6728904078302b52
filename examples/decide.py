"""Decisions: a model gives exactly one of the answers that you allow."""

import asyncio
import os
from enum import Enum

from shirube.decisions import SimpleProviderRunner, decide

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TICKETS = ["I was charged twice on my last invoice.", "The app crashes when I open it."]


class Team(Enum):
    BILLING = "billing"
    TECHNICAL = "technical"


async def main() -> None:
    if os.environ.get("OPENAI_API_KEY"):
        model = "gpt-6-luna"
    else:
        model = f"local:{LOCAL_MODEL}"
        print(f"OPENAI_API_KEY is not set, so this uses a small local model: {LOCAL_MODEL}.")
        print("Its answers are always among the choices, but often the wrong one.")

    question = "Is Paris the capital of France?"
    print(f"> {question}")
    print(f"  {await decide(question, ['yes', 'no'], model=model, temperature=0)}")

    # A runner is built once, and its results also say what each decision took.
    triage = SimpleProviderRunner(
        Team, system_prompt="You route support tickets.", model=model, temperature=0
    )
    for ticket in TICKETS:
        result = await triage.query("Which team should take this ticket?", context=ticket)
        print(f"> {ticket}")
        print(f"  {result.response}, in {result.duration_ms:.0f} ms")


if __name__ == "__main__":
    asyncio.run(main())
