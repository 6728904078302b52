"""What 2ad3610 left unfinished, on either database or in a bound session, can be finished."""

import json
import shutil
import uuid

import pytest

from shirube import ApprovalError, FileSession, RedisSession, RunContext, Store
from shirube.agent.service import sent_to_model
from shirube.store.database import Statement
from shirube.temporal import create_worker, get_run
from shirube.temporal.job import WORKFLOW
from shirube.testing import call
from tests.fixtures.make_unfinished import CRASHED, EMAIL, PHONE, SCHEMA, STANDING_ORDER, Shop
from tests.store.test_formats import within
from tests.support import needs
from tests.support.agents import results, scripted
from tests.support.stores import VAULT_KEY, postgres_url

FIXTURE = needs.ROOT / "tests" / "fixtures" / "unfinished-4"
FACTS = json.loads((FIXTURE / "facts.json").read_bytes())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", VAULT_KEY)
    return shutil.copytree(FIXTURE, tmp_path / "old")


@pytest.fixture(params=["sqlite", "postgres"])
def old_location(request, folder):
    if request.param == "sqlite":
        yield folder / "store.db"
        return
    with postgres_url() as url:
        import psycopg

        dump = (folder / "postgres.sql").read_text("utf-8")
        with psycopg.connect(url) as connection:
            connection.execute(dump.replace(SCHEMA, url.rpartition("%3D")[2]))
        yield url


@pytest.fixture
async def old(old_location):
    """With its requests still to expire, and the lease of its dead process run out."""
    async with Store(old_location) as store:
        await store._db.write(
            Statement("UPDATE approvals SET expires_at = 4e9"),
            Statement("UPDATE sessions SET held_until = 1"),
        )
        yield store


async def test_a_users_export_has_all_that_it_had(old_location):
    async with Store(old_location) as store:
        then, now = FACTS[store._db.dialect]["export"], await store.export("ada")
    assert [key for key in then if not within(then[key], now[key])] == []


async def test_a_request_with_masked_arguments_is_found_again_and_runs_with_the_real_ones(old):
    shop = Shop(store=old)
    [request] = await shop.agent.pending_approvals(session_id="masked")
    assert request.arguments == {"email": EMAIL, "phone": PHONE}
    assert (await shop.say(f"Refund {EMAIL}", "masked")).approvals == [request]
    await shop.agent.approve(request.id, by="maria")
    assert shop.done == [("refund", EMAIL, PHONE)]


async def test_a_request_that_only_a_doubt_holds_stays_with_staff(old):
    shop = Shop(store=old)
    [request] = await shop.agent.pending_approvals(session_id="doubt")
    with pytest.raises(ApprovalError):
        await shop.agent.confirm(request.id, user_id="ada")
    for _ in range(3):
        assert (await shop.say("Call pay", "doubt")).approvals == [request]
    assert shop.done == []
    await shop.agent.approve(request.id, by="maria")
    assert shop.done == ["pay"] and await shop.agent.pending_approvals(session_id="doubt") == []


@pytest.mark.parametrize("budget", [0, 100, 64_000])
async def test_a_trimmed_session_keeps_its_doubt_and_its_system_message(old, budget):
    shop = Shop(store=old, max_history_tokens=budget)
    await shop.say("Hello.", "trimmed")
    [request] = (await shop.say("Call pay", "trimmed")).approvals
    assert (request.kind, shop.done) == ("doubt", [])
    assert {sent.messages[0].text for sent in shop.model.requests} == {STANDING_ORDER}


async def test_a_run_whose_process_died_resumes_with_its_agent_and_repeats_nothing(old):
    shop = Shop(store=old)
    assert (await old.runs.get("crashed")).status != "completed"
    result = await shop.say("Insist transfer_to_billing book pay", **CRASHED)
    assert (result.agent_name, result.turns, result.usage.total_tokens) == ("billing", 5, 75)
    assert ([request.kind for request in result.approvals], shop.done) == (["doubt"], [])
    assert [message.role for message in result.messages].count("user") == 1


async def test_a_record_still_shows_what_each_model_call_was_sent(old):
    sent = []
    for record in [await old.runs.get(id) for id in ("recalled", "booked")]:
        for trace in (each for each in record.traces if each.name == "model.call"):
            request = await sent_to_model(old, record, trace)
            assert request.instructions.startswith("Be brief.") and "book" in request.tools
            sent.append([message.text for message in request.messages])
    assert sent == FACTS[old._db.dialect]["sent"]


async def test_each_session_reads_as_a_conversation_that_goes_on(old):
    agent = Shop(store=old).agent
    ids = {each.session_id for each in await agent.conversations(user_id="ada")}
    assert ids == {"masked", "doubt", "trimmed", "earlier", "recorded", "crashed"}
    chat = agent.conversation("masked", user_id="ada")
    await chat.send("Hello.")
    await chat.wait()
    transcript = await chat.read()
    assert [it.text for it in transcript.messages] == [
        f"Refund {EMAIL}",
        "Noted.",
        "Hello.",
        "Noted.",
    ]
    assert [request.tool for request in transcript.pending] == ["refund"]
    await chat.rewind(transcript.messages[0].id)
    assert await agent.pending_approvals(session_id="masked") == []


async def test_a_queued_background_run_is_done_by_a_new_worker(old):
    from temporalio.client import Client

    client = await Client.connect(needs.service("TEMPORAL"))
    agent, name, job = Shop(store=old).agent, uuid.uuid4().hex, FACTS[old._db.dialect]["job"]
    async with create_worker(client, agent, task_queue=name):
        await client.execute_workflow(WORKFLOW, job, id=name, task_queue=name)
    [request] = (await get_run(client, agent, "queued").result()).approvals
    assert request.arguments == {"email": EMAIL, "phone": PHONE}


@pytest.fixture(params=["file", "redis"])
def bound(request, folder):
    """An agent's options."""
    if request.param == "file":
        yield {"session": FileSession("bound", folder / "bound.json")}
        return
    import redis

    url, lists = needs.service("REDIS"), FACTS["redis"]["lists"]
    with redis.Redis.from_url(url) as client:
        client.delete(*lists)
        for key, items in lists.items():
            client.rpush(key, *items)
        yield {"session": RedisSession(FACTS["redis"]["id"], url), "store": folder / "redis.db"}
        client.delete(*lists)


async def test_a_bound_session_keeps_its_doubt_and_its_placeholders(bound):
    shop = Shop(**bound)
    placeholder = (await bound["session"].get_history())[0].text.split()[-1]
    async with shop.agent:
        [request] = (await shop.say("Call pay")).approvals
        await shop.say(f"Refund {placeholder}", approval=lambda request: True)
    assert (request.kind, shop.done) == ("doubt", [("refund", EMAIL, PHONE)])


async def test_a_call_has_the_idempotency_key_that_the_release_gave_it():
    def pay(ctx: RunContext, email: str, tags: set[str], amount: float = 2) -> str:
        return ctx.idempotency_key

    agent, _ = scripted([call("pay", email=EMAIL, tags=["b", "a"]), "Paid."], tools=[pay])
    result = await agent.replace(store=Store()).run("Pay.", user_id="ada", session_id="chat")
    assert results(result) == ["da7b75ece02a4d24664f858a194f058f"]
