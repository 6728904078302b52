"""Random sequences of all that can happen to a conversation keep every promise.

`SHIRUBE_TEST_SEQUENCES=500` draws more, and `SHIRUBE_TEST_SEQUENCES=7:8` only the one with seed 7.
A failure prints its steps.
"""

import os
import random

import pytest

from shirube import Store
from shirube.conversations import answering, conversation, drain, watching
from shirube.runtime import control
from tests.promises.invariants import Invariants
from tests.promises.steps import take_step
from tests.promises.world import World
from tests.support.stores import VAULT_KEY
from tests.support.vendor import FakeVendor, rules

SEEDS = range(*map(int, os.environ.get("SHIRUBE_TEST_SEQUENCES", "4").split(":")))
STEPS = 40


@pytest.fixture(scope="module")
def vendor():
    with FakeVendor() as vendor:
        yield vendor


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", VAULT_KEY)
    monkeypatch.setattr(watching, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(answering, "HEAD_START_SECONDS", 0)
    for module in (control, conversation):
        monkeypatch.setattr(module, "HEARD_WITHIN_SECONDS", 0.02)


@pytest.mark.parametrize("seed", SEEDS)
async def test_any_sequence_keeps_every_promise(location, vendor, monkeypatch, seed):
    async with Store(location) as one, Store(location) as other:
        world = World([one, other], random.Random(f"{seed} {one._db.dialect}"))
        invariants = Invariants(world, vendor)
        try:
            for customer in world.customers:  # So that no failed write is a migration's.
                for replica in world.replicas:
                    await replica.tenant(customer.tenant)._vault.key()
            with monkeypatch.context() as quicker:
                # The vendors' JSON Schemas cost more than all the rest, so they come in at the end.
                quicker.setattr(rules, "validator", lambda format: None)
                for _ in range(STEPS - 1):
                    await invariants.check(await take_step(world))
            await invariants.check(await take_step(world))
        finally:
            print(*world.log, sep="\n")
            await drain(0)
