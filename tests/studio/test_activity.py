"""The chart's totals, on every kind of store."""

import random
import time

import pytest

from shirube.store import activity
from shirube.store.records import RunRecord

FILTERS = [
    {},
    {"user_id": "ada"},
    {"session_id": "s1", "agent": "billing"},
    {"status": "completed", "user_id": "bob"},
    {"status": "failed", "min_cost": 0.1},
    {"min_cost": 0.9},
]


async def fill(store, count, seconds):
    pick, now = random.Random(9), time.time()
    for number in range(count):
        status = pick.choice(["completed", "completed", "failed", "running"])
        await store.runs._put(
            RunRecord(
                f"run{number}",
                *map(pick.choice, (["ada", "bob"], ["s1", "s2"], ["triage", "billing"])),
                now - pick.uniform(0, seconds),
                status=status,
                duration_ms=0 if status == "running" else pick.uniform(1, 900),
                cost_usd=pick.choice([None, pick.random()]),
            )
        )


async def test_each_period_totals_the_runs_that_the_list_shows(studio, store, monkeypatch):
    monkeypatch.setattr(activity, "_FEW_COSTLY_RUNS", 20)  # So that both plans are taken.
    await fill(store, 150, 20 * 86_400)
    client = await studio(store=store)
    for filters in FILTERS:
        runs = await store.runs.list(**filters, limit=1000)
        chart = await client.get("activity", utc_offset=19_800, **filters)
        assert sum(period["runs"] for period in chart["periods"]) == len(runs) > 0
        assert len(chart["periods"]) <= 49
        for period in chart["periods"]:
            assert (period["start"] + 19_800) % chart["step"] == 0
            its = [run for run in runs if 0 <= run.started_at - period["start"] < chart["step"]]
            assert period == {
                "start": period["start"],
                "runs": len(its),
                "failed": sum(run.status == "failed" for run in its),
                "priced": sum(run.cost_usd is not None for run in its),
                "cost_usd": pytest.approx(sum(run.cost_usd or 0 for run in its)),
                "ended": sum(run.status != "running" for run in its),
                "duration_ms": pytest.approx(sum(run.duration_ms for run in its)),
            }


async def test_the_chart_reaches_back_a_number_of_runs_or_of_days(studio, store):
    await store.users()  # Creates the file.
    client, now = await studio(store=store), time.time()
    assert (await client.get("activity"))["periods"] == []
    for hours in range(510):
        await store.runs._put(RunRecord(f"r{hours}", "ada", "s", "a", now - (hours + 0.5) * 3600))
    for reach, count in (({}, 500), ({"days": 1}, 24), ({"days": 30}, 510)):
        periods = (await client.get("activity", **reach))["periods"]
        assert sum(period["runs"] for period in periods) == count
