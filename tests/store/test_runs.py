"""Run records."""

import itertools
import random
from dataclasses import replace

import pytest

from shirube.store import Store, runs
from shirube.traces import Trace
from shirube.usage import Usage
from tests.store.samples import run


async def test_a_record_comes_back_whole_and_put_never_replaces_one(store):
    record = run(
        None,
        id="r",
        prompt="a\0b",
        status="failed",
        duration_ms=1.5,
        model="m",
        turns=2,
        usage=Usage(2**40, 2, 3, 4, 5),
        cost_usd=1e-7,
        output="\udc00",
        error="timeout",
        first_seq=1,
        end_seq=4,
        traces=(Trace("model.call", 1.0, 2.0, "oops", {"sent": [1, "\ud800"]}),),
        details={"metadata": {"a": None}},
    )
    await store.runs._put(record)
    await store.runs._put(replace(record, output="other"))
    assert await store.runs.get("r") == record
    assert await store.runs.list() == [replace(record, traces=())]
    assert await store.runs.get("unknown") is None


FILTERS = {"user_id": "u1", "session_id": "s1", "agent": "a1", "status": "failed", "min_cost": 0.5}


@pytest.mark.parametrize("few", [2, 1000])
async def test_every_mix_of_filters_pages_through_exactly_its_runs(store, few, monkeypatch):
    monkeypatch.setattr(runs, "_FEW_COSTLY_RUNS", few)
    pick = random.Random(3).choice
    records = [
        run(
            pick(["u1", "u2"]),
            pick(["s1", "s2"]),
            f"r{n}",
            agent=pick(["a1", "a2"]),
            status=pick(["completed", "failed"]),
            cost_usd=pick([None, 0.1, 0.5, 2.0]),
            started_at=1_800_000_000.1 + pick(range(9)),
        )
        for n in range(80)
    ]
    for record in records:
        await store.runs._put(record)
    records.sort(key=lambda it: (it.started_at, it.id), reverse=True)

    def matches(record, name):
        if name == "min_cost":
            return (record.cost_usd or 0) >= FILTERS[name]
        return getattr(record, name) == FILTERS[name]

    for names in (it for size in range(6) for it in itertools.combinations(FILTERS, size)):
        found, filters = [], {name: FILTERS[name] for name in names}
        while page := await store.runs.list(**filters, limit=9, before=(found or [None])[-1]):
            found += page
        assert found == [it for it in records if all(matches(it, name) for name in names)]


@pytest.mark.parametrize(
    "filters", [{}, {"before": (3.0, "")}, FILTERS, *({k: v} for k, v in FILTERS.items())]
)
async def test_listing_does_no_more_work_in_a_larger_table(filters):
    async def work(size):
        steps = []
        async with Store() as store:
            await store.runs._put(run("u1", "s1", agent="a1", status="failed", cost_usd=1.0))
            for n in range(size):
                await store.runs._put(run(started_at=n, status="completed", cost_usd=0))
            await store._db.submit(
                lambda it: it._open.set_progress_handler(lambda: steps.append(1), 1)
            )
            assert await store.runs.list(**filters)
            return len(steps)

    assert await work(600) <= await work(100) * 1.1
