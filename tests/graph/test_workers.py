"""The queue and its workers, within one process."""

import asyncio
import gc
import threading
import weakref

import pytest

from shirube.errors import ConfigError, StoreError
from shirube.graph import Finding, GraphRuntime, create_file_graph
from shirube.graph.attach import attach
from shirube.store import Store
from shirube.store.database import Statement
from shirube.store.graph import UserGraph
from shirube.store.migrations.graph import TABLES
from tests.graph.talk import FAST, held, queue, say, until


class Gate:
    """An extractor that waits to be let through."""

    def __init__(self):
        self.entered, self.open = threading.Event(), threading.Event()

    def __call__(self, text):
        self.entered.set()
        assert self.open.wait(60)
        return [Finding("USES", text)]


async def rows_of(store, user):
    reads = (Statement(f"SELECT * FROM {table} WHERE user_id = ?", [user]) for table in TABLES)
    return [row for rows in await store._db.read(*reads) for row in rows]


async def test_the_workers_need_no_flush_and_report_their_steps(make):
    events = []
    graph = make(on_event=events.append, **FAST)
    await queue(graph, "I use Go and Rust")
    await until(lambda: len(events) == 2 and len(graph.traces) == 3)
    assert {(e.type, e.user_id, e.step, e.count) for e in events} == {
        ("graph.updated", "ada", "extract", 2),
        ("graph.updated", "ada", "relate", 2),
    }
    assert {trace.name for trace in graph.traces} == {
        "graph.extract",
        "graph.relate",
        "graph.maintain",
    }


async def test_adding_and_reading_never_wait_for_a_worker(make):
    graph = make(extractor=(gate := Gate()), **FAST)
    await queue(graph, "Go")
    await until(gate.entered.is_set)
    await queue(graph, "Rust")
    assert await graph.context_for("Go", "ada") == ""
    gate.open.set()
    await graph.flush()
    assert await held(graph) == {"USES Go", "USES Rust"}


async def test_a_job_is_retried_three_times_then_set_aside_and_others_go_on(make):
    tried = []

    async def extractor(text):
        tried.append(text)
        return [Finding("USES", text)] if text == "Go" else [42]

    graph = make(extractor=extractor, **FAST)
    await queue(graph, "poison", "Go")
    await until(lambda: graph.stats.processed and graph.stats.set_aside)
    await graph.flush()
    assert (tried.count("poison"), tried.count("Go")) == (4, 1)
    assert (graph.stats.failures, graph.stats.set_aside) == (4, 1)
    assert "Finding" in graph.stats.last_error


async def test_a_retried_job_counts_once_and_is_not_overtaken(make):
    failures = [OSError("once")]

    def extractor(text):
        if text == "start" and failures:
            raise failures.pop()
        return [Finding("USES", "Go", ended=text == "stop")]

    graph = make(extractor=extractor)
    await queue(graph, "start", "stop")
    await graph.flush()
    [fact] = await graph.facts("ada", history=True)
    assert (fact.mentions, fact.confidence, graph.stats.failures) == (1, 0.7, 1)
    assert fact.ended_at


async def test_an_extractor_that_hangs_times_out(make):
    graph = make(extractor=lambda text: asyncio.Event().wait(), timeout=0.05, max_retries=0)
    await say(graph, "Go")
    assert graph.stats.set_aside == 1 and "0.05 s" in graph.stats.last_error


async def test_stop_hands_back_work_in_progress(make):
    graph = make(extractor=(gate := Gate()), lease=600, max_retries=0, **FAST)
    await queue(graph, "I use Go")
    await until(gate.entered.is_set)
    await graph.stop()
    gate.open.set()
    successor = make(max_retries=0)
    await successor.flush()
    assert await held(successor) == {"USES Go"}


async def test_forgetting_removes_facts_and_queued_work_of_that_user_only(graph, store):
    await say(graph, "I use Go")
    await queue(graph, "I use Rust")
    await queue(graph, "I use Perl", user="bob")
    await graph.forget("ada")
    await graph.flush()
    assert await rows_of(store, "ada") == []
    assert await held(graph, "bob") == {"USES Perl"}


async def test_forgetting_leaves_no_bytes_in_a_file_graph(tmp_path):
    graph = create_file_graph(tmp_path / "graph.db")
    await say(graph, "I live in Zanzibar")
    await say(graph, "I live in Timbuktu", user="bob")
    await graph.forget("ada")
    await graph.stop()
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    await graph.store.close()
    assert b"timbuktu" in stored and b"zanzibar" not in stored.lower()


async def test_an_extraction_in_flight_does_not_bring_a_user_back(make, store):
    graph = make(extractor=(gate := Gate()), **FAST)
    await queue(graph, "Go", run_id="same")
    await until(gate.entered.is_set)
    await graph.forget("ada")
    await queue(graph, "Rust", run_id="same")
    gate.open.set()
    await graph.flush()
    assert await held(graph) == {"USES Rust"}


@pytest.mark.parametrize("step", ["relate", "maintain"])
async def test_a_write_in_flight_does_not_bring_a_user_back(graph, store, monkeypatch, step):
    write = UserGraph.write

    async def forgotten_just_before(self, *args, **options):
        if options.get("tidy", False) == (step == "maintain"):
            await self.forget()
        await write(self, *args, **options)

    monkeypatch.setattr(UserGraph, "write", forgotten_just_before)
    await say(graph, "I use Node.js and nodejs")
    assert await rows_of(store, "ada") == []


async def test_workers_outlive_a_failing_store(make, store):
    graph = make(**FAST | {"extract_interval": 0.3})
    await queue(graph, "I use Go")
    await store._db.write(Statement("ALTER TABLE graph_turns RENAME TO away"))
    with pytest.raises(StoreError):
        await queue(graph, "I use Perl")
    await until(lambda: graph.stats.failures)
    await store._db.write(Statement("ALTER TABLE away RENAME TO graph_turns"))
    await queue(graph, "I use Rust")
    await until(lambda: graph.stats.processed == 2)
    assert await held(graph) == {"USES Go", "USES Rust"}


async def test_runtimes_that_share_a_store_each_read_their_own_turns(make):
    slow, eager = make(), make(extractor=lambda text: [Finding("SAID", text)], **FAST)
    await queue(slow, "I use Go")
    await queue(eager, "hello", user="bob")
    await until(lambda: eager.stats.processed)
    await eager.flush()
    assert (await held(slow), await held(slow, "bob")) == ({"USES Go"}, {"SAID hello"})


async def test_a_dropped_runtime_finishes_its_work_and_is_then_collected(store, graph):
    dropped = GraphRuntime(store, extractor="rules", **FAST)
    await queue(dropped, "I use Go")
    reference = weakref.ref(dropped)
    del dropped
    await until(lambda: reference() is None)
    assert await held(graph) == {"USES Go"}


async def test_attaching_again_and_again_keeps_one_runtime_and_no_dead_listeners():
    store, calls = Store(), []
    listeners = [calls.append for _ in range(50)]
    [graph] = {attach({"extractor": "rules"}, store, None, listener) for listener in listeners}
    for _ in range(1000):
        assert attach({"extractor": "rules"}, store, None, lambda e: calls.append("dead")) is graph
    gc.collect()
    await say(graph, "I use Go")
    assert [event.step for event in calls] == ["extract", "relate"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("graph.db", "create_file_graph"),
        ({"extractr": "rules"}, "extractor"),
        ({"extractor": "regex"}, "regex"),
        ({"half_life": 0}, "half_life"),
        ({"prune_below": 1}, "prune_below"),
        ({"single_valued": "USES"}, "single_valued"),
    ],
)
def test_a_bad_option_is_a_config_error(value, cause):
    with pytest.raises(ConfigError, match=cause):
        attach(value, Store(), None, None)


async def test_an_extractor_that_is_cancelled_from_within_fails_only_its_job(make):
    interruptions = [asyncio.CancelledError()]

    async def extractor(text):
        if interruptions:
            raise interruptions.pop()
        return [Finding("USES", text)]

    graph = make(extractor=extractor, **FAST)
    await queue(graph, "Go")
    await until(lambda: graph.stats.processed)
    assert (await held(graph), graph.stats.failures) == ({"USES Go"}, 1)
