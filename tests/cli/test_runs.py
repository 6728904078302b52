"""`shirube runs`."""

import json
import re

import pytest

from shirube import Agent, ModelError, Retry, Store
from shirube.store.records import RunRecord
from shirube.testing import ScriptedProvider
from tests.cli import shop
from tests.cli.program import assert_inert, on_terminal, refusal, shirube


async def test_runs_are_listed_newest_first_for_cut_and_for_a_narrow_terminal(agent):
    first = await agent.run("Hello\tthere\nagain " + "and on " * 20, user_id="ada")
    with pytest.raises(ModelError):
        await agent.run("fail", user_id="bob")
    rows = [row.split("\t") for row in shirube("runs", "shop.py").stdout.splitlines()]
    assert [row[2:7] for row in rows] == [
        ["failed", "shop", "bob", "0", "0"],
        ["completed", "shop", "ada", "1", "15"],
    ]
    assert rows[1][0] == first.run_id and rows[1][9].startswith("Hello there again")

    lines = on_terminal("shirube runs --store shop.db", columns=80).splitlines()
    assert lines[0].split() == ["ID", "Status", "Turns", "Cost", "Prompt"]
    assert lines[2].startswith(first.run_id) and max(map(len, lines)) <= 80


async def test_every_filter_narrows_the_list(location):
    wanted = {"user_id": "u", "session_id": "s", "agent": "a", "status": "failed", "cost_usd": 2}
    others = {"user_id": "x", "session_id": "x", "agent": "x", "status": "running", "cost_usd": 0}
    async with Store(location) as store:
        for at in range(4):
            await store.runs._put(RunRecord(f"r{at}", started_at=at, **wanted))
        for name, value in others.items():
            await store.runs._put(RunRecord(name, started_at=2.5, **wanted | {name: value}))
    filters = "-u u -s s --started-by a --status failed --min-cost 1 --before r3 -n 2 --json"
    listed = json.loads(shirube("runs", *filters.split(), SHIRUBE_STORE=location).stdout)
    assert [run["id"] for run in listed] == ["r2", "r1"]


async def test_a_run_is_a_tree_with_times_tokens_and_cost(agent):
    result = await agent.run("billing ada@example.com", user_id="ada")
    drawn = shirube("runs", "show", result.run_id, "--store", "shop.db", "--sent").stdout
    calls = re.findall(r"── turn (\d): gpt-6-luna  at .* 10 tokens in, 5 out · \$([\d.]+)", drawn)
    assert [turn for turn, _ in calls] == ["1", "2", "3"]
    assert sum(float(cost) for _, cost in calls) == pytest.approx(result.cost_usd, abs=2e-6)
    assert "│   └── handoff shop → billing" in drawn and "instructions: Sell." in drawn
    assert re.search(r'│   └── tool look_up \{"text": "\[EMAIL_\w+\]"\}  ok · at .* took \d', drawn)
    assert re.search(r"└── total: 3 turns · .*s · 30 tokens in, 15 out · \$", drawn)
    assert "ada@example.com" not in drawn

    record = json.loads(shirube("runs", "show", "last", "shop.py", "--json", "--sent").stdout)
    assert record["id"] == result.run_id and len(record["traces"]) == len(result.traces)
    sent = [trace["sent"] for trace in record["traces"] if trace["name"] == "model.call"]
    assert [len(each["messages"]) for each in sent] == [1, 3, 5]


async def test_retries_and_fallbacks_are_in_the_tree(agent):
    down = ScriptedProvider(lambda request: ModelError("It is down."), model="first")
    retry = Retry(max_attempts=2, base_delay=0)
    spare = ScriptedProvider(["Hello."], model="second")
    await Agent("a", provider=down, fallback=spare, retry=retry, store=agent.store).run("Hi")
    drawn = shirube("runs", "show", "last", "--store", "shop.db").stdout
    assert "turn 1: first · attempt 2" in drawn and "turn 1: second · fallback" in drawn
    assert drawn.count("It is down.") == 2 and "cost unknown" in drawn


async def test_stored_escapes_and_markup_stay_text_on_a_terminal(agent):
    await agent.run(f"nasty {shop.NASTY}", user_id="[/oops]")
    for command in ("runs shop.py", "runs show last shop.py --sent"):
        shown = on_terminal(f"shirube {command}", columns=400)
        assert_inert(shown)
        assert "[/oops] " in shown


async def test_an_unknown_run_fails_and_an_empty_list_does_not(agent):
    assert "no run 'run_9'" in refusal("runs", "show", "run_9", "shop.py", code=1)
    done = shirube("runs", "shop.py")
    assert not done.stdout and "No runs found" in done.stderr


async def test_the_start_of_an_id_will_do_if_it_fits_one_run(location):
    async with Store(location) as store:
        for at, id in enumerate(["lasting", "run_1", "run_12", "run_1B", "run_2a"]):
            await store.runs._put(RunRecord(id, "u", "s", "a", at))
    for given, id in {"run_2": "run_2a", "run_1": "run_1", "last": "run_2a"}.items():
        shown = shirube("runs", "show", given, "--json", SHIRUBE_STORE=location)
        assert json.loads(shown.stdout)["id"] == id
    assert "Both run_1 and run_12" in refusal("runs", "show", "run", code=1, SHIRUBE_STORE=location)
