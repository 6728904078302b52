"""A conversation outlives the process that was answering it."""

import asyncio
import sys
from pathlib import Path

from shirube import Agent, RunContext, Store
from shirube.conversations import answering, drain, running
from shirube.testing import ScriptedProvider, call
from tests.conversations.support import SlowTool, desk, following, said
from tests.support.agents import until


async def test_another_process_follows_stops_and_revives(any_location, tmp_path):
    ledger, seen = tmp_path / "ledger", []

    def instructions(ctx: RunContext):
        seen.append((ctx.session_id, ctx.deps, dict(ctx.metadata)))
        return "Be concise."

    def model(request):
        last = request.messages[-1]
        if last.role == "user":
            return "Revived."
        return (
            "I cannot tell if it went through."
            if "awaiting" in last.text
            else call("refund", order=9)
        )

    refund = SlowTool(held=False)
    script = Path(__file__).with_name("replica.py")
    replica = await asyncio.create_subprocess_exec(
        sys.executable, script, any_location, ledger, stdout=asyncio.subprocess.PIPE
    )
    provider = ScriptedProvider(model)
    try:
        assert await replica.stdout.readline() == b"ready\n"
        agent = Agent(
            "desk", instructions, provider=provider, tools=[refund.tool], store=any_location
        )
        stopped, text, tool, accepted = (
            agent.conversation(name, user_id="ada", deps=lambda: "made")
            for name in ("stopped", "text", "tool", "accepted")
        )
        async with agent, following(stopped) as stopper, following(text) as client:
            await until(lambda: stopper.draft and client.draft)
            await stopped.stop()
            await stopped.wait()
            await stopper.agrees_with(stopped)
            assert [it["code"] for it in stopper.messages] == [None, "cut_short", "stopped"]

            replica.kill()
            await asyncio.gather(tool.wait(), accepted.wait())
            await until(lambda: client.of("run.completed"))
            await client.agrees_with(text)
            assert await said(text) == [("user", "Talk"), ("assistant", "Revived.")]
            assert await said(accepted) == [("user", "Hello"), ("assistant", "Revived.")]
            assert (await said(tool))[1:] == [("assistant", "I cannot tell if it went through.")]
            assert [it.status for it in await agent.store.runs.list(session_id="text")] == [
                "completed"
            ]
    finally:
        if replica.returncode is None:
            replica.kill()
        await replica.wait()
    assert ledger.read_text() == "refunded" and not refund.started
    assert ("text", "made", {"contact": "ada@example.com"}) in seen


async def test_after_three_runs_have_died_there_is_a_notice(local, monkeypatch):
    monkeypatch.setattr(answering, "HEAD_START_SECONDS", 0)
    chat, _, model = desk(local, lambda request: "This never ...ends.")
    await chat.send("Hello")
    for attempt in (1, 2, 3):
        async with following(chat):
            await model.paused(attempt)
        assert running() == running(local, "ada") == 1 and not running(local, "bob")
        await drain(0)
    await chat.wait()
    assert await said(chat) == [("user", "Hello"), ("notice", "failed")]
    assert len(model.requests) == 3


async def test_only_the_same_agent_revives_and_only_if_it_is_allowed(local, monkeypatch):
    monkeypatch.setattr(answering, "HEAD_START_SECONDS", 0)
    chat, agent, model = desk(local, ["This never ...ends.", "Revived."])
    await chat.send("Hello")
    await model.paused()
    await drain(0)
    watcher = agent.conversation("chat", user_id="ada", revive=False)
    stranger = agent.replace(name="office").conversation("chat", user_id="ada")
    async with following(watcher) as one, following(stranger) as other:
        await until(lambda: one.messages and other.messages)
        await drain()
        assert len(model.requests) == 1
    await chat.wait()
    assert (await said(chat))[-1] == ("assistant", "Revived.")


async def test_a_stop_ends_a_message_that_nobody_is_answering(local):
    chat, _, model = desk(local, ["This never ...ends."])
    await chat.send("Hello")
    await model.paused()
    await drain(0)
    await chat.stop()
    await chat.wait()
    assert await said(chat) == [("user", "Hello"), ("notice", "stopped")]


async def test_a_follower_elsewhere_does_not_take_a_message_from_its_sender(replicas):
    (chat, _, model), (other, _, unused) = (desk(it, lambda request: "Yes.") for it in replicas)
    async with following(other) as client:
        for number in range(10):
            await chat.send(f"Question {number}")
            await chat.wait()
        await client.agrees_with(chat)
    assert (len(model.requests), len(unused.requests)) == (10, 0)


async def test_tenants_share_no_conversation_queue_or_follower(any_location):
    async with Store(any_location) as root:
        (chat, agent, _), (other, rival, _) = (desk(root.tenant(it), ["Hi."]) for it in "ab")
        async with following(other) as client:
            await chat.send("Hello")
            await chat.wait()
            await chat.escalate("Help")
            await other.stop()
            assert await rival.conversations() == [] and len(await agent.conversations()) == 1
        assert client.updates == []
        for name in "ab":
            await root.drop_tenant(name)
