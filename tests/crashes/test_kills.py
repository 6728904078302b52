"""The short form. In full: SHIRUBE_TEST_KILLS=200 pytest tests/crashes/test_kills.py -s"""

import asyncio
import os
import subprocess
import sys
from collections import Counter

import pytest

from shirube import Agent
from tests.crashes.victims import PHASES, PROMPT, refund_tool, turn_options
from tests.support import needs
from tests.support import vendor as fake

KILLS = int(os.environ.get("SHIRUBE_TEST_KILLS", 48))


def stubborn(request):
    """Tries the refund again whenever it sees no success."""
    if "refunded" in request.results:
        return "It is done."
    if request.entries[-1][0] == "result" and "Check with the user" in request.results[-1]:
        return "It is in doubt."
    return fake.Call("refund", {"order": "9"})


@pytest.mark.timeout(900)
async def test_a_kill_at_any_point_never_repeats_the_refund(any_location, tmp_path):
    location = any_location
    victims = [sys.executable, "-m", "tests.crashes.victims", location, tmp_path, str(KILLS)]
    subprocess.run(victims, cwd=needs.ROOT, check=True)

    async def retry(number):
        answer = (await agent.run(PROMPT, **turn_options(number))).output
        ledger = tmp_path / f"user-{number}.refunds"
        refunds = len(ledger.read_text().split()) if ledger.exists() else 0
        assert refunds == 1 or (refunds, answer) == (0, "It is in doubt."), number
        kept = [m.text for m in await agent.store.sessions.read(f"user-{number}", "chat")]
        assert kept[:2] == ["Hello", "Hello to you."] and kept[-1] == answer
        return (tmp_path / f"user-{number}.killed").read_text().splitlines()[0], refunds, answer

    with fake.FakeVendor() as vendor:
        vendor.default = stubborn
        provider = vendor.provider("anthropic")
        async with Agent(
            "shop", provider=provider, tools=[refund_tool(tmp_path)], store=location
        ) as agent:
            outcomes = Counter(await asyncio.gather(*map(retry, range(KILLS))))
    for (phase, refunds, answer), count in sorted(
        outcomes.items(), key=lambda o: PHASES.index(o[0][0])
    ):
        print(f"{count:4} killed {phase}: {refunds} refund. {answer}")
    assert not vendor.rejected and {phase for phase, _, _ in outcomes} == set(PHASES)
