"""When servers start, are shared, start again and stop."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import textwrap
import weakref

import pytest

from shirube import Agent, McpError, McpServer, mcp
from shirube.mcp import connection, pool
from shirube.testing import ScriptedProvider, call
from tests.mcp.peers import agent_calling, offered, outcomes, until


def run_python(code):
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", textwrap.dedent(code)], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_configuring_loads_no_library_and_starts_nothing(plain):
    one = plain()
    printed = run_python(f"""
        import sys, threading, shirube
        shirube.mcp.configure(external=[{one.fields!r}])
        shirube.mcp.configure(internal=[shirube.tool(lambda: 1, name="one")])
        shirube.Agent("a", api_key="k", mcp=[{one.fields!r}])
        print(sorted({{"mcp", "jsonschema"}} & set(sys.modules)), threading.active_count())
    """)
    assert printed == "[] 1\n"
    assert not one.started


def test_a_missing_extra_says_how_to_install_it():
    printed = run_python("""
        import asyncio, sys, shirube
        sys.modules["mcp"] = None
        agent = shirube.Agent("a", api_key="k", mcp=[{"name": "s", "command": "s"}])
        for work in agent.connect(), shirube.mcp.serve(tools=[agent]):
            try:
                asyncio.run(work)
            except shirube.ConfigError as error:
                print(error)
    """)
    assert printed.count("pip install 'shirube-ai[mcp]'") == 2


def test_servers_outlive_event_loops_and_forks_but_not_the_interpreter(plain):
    one = plain("plain", "parent")
    printed = run_python(f"""
        import asyncio, os, sys, warnings, shirube
        from shirube.testing import ScriptedProvider, call
        warnings.filterwarnings("ignore", message=".*fork.*")
        provider = ScriptedProvider([call("plain__echo", text="hi"), "Done."] * 4)
        agent = shirube.Agent("a", provider=provider, mcp=[{one.fields!r}])
        def show(result):
            print(result.messages[-2].text, flush=True)
        show(agent.run_sync("Go."))
        show(asyncio.run(agent.run("Go.")))
        if os.fork() == 0:
            show(agent.run_sync("Go."))
            sys.exit()
        os.wait()
        show(agent.run_sync("Go."))
    """)
    assert printed == "echo: hi\n" * 4
    assert len(one.started) == 4  # A server and its child, for each of two processes.
    assert not one.running


async def test_a_run_connects_lazily_and_later_runs_reuse_the_listing(plain):
    one = plain()
    agent = Agent("a", provider=ScriptedProvider(lambda _: "Hi."), mcp=[one.server])
    assert not one.started
    await asyncio.gather(*(agent.run("Go.") for _ in range(20)))
    await agent.run("Go.")
    assert (len(one.running), len(one.noted("list"))) == (1, 2)


async def test_closing_from_another_task_is_bounded_and_leaves_no_descendant(plain, caplog):
    polite, stubborn = plain("polite", "parent"), plain("stubborn", "stubborn", "parent")
    agent, _ = agent_calling(mcp=[polite.server, stubborn.server])
    await asyncio.create_task(agent.connect())
    assert len(polite.running + stubborn.running) == 4
    await asyncio.wait_for(asyncio.create_task(agent.close()), 30)
    assert polite.running + stubborn.running == []
    assert not caplog.records


async def test_a_server_that_exits_fails_connect_without_waiting_for_a_slow_one(plain):
    slow = plain("slow", "mute", connect_timeout=600)
    broken = plain("broken", "exits", env={"TOKEN": "hunter2-hunter2"})
    agent, _ = agent_calling(mcp=[slow.server, broken.server])
    with pytest.raises(McpError, match="'broken' exited with code 1") as raised:
        async with asyncio.timeout(60), agent:
            pass
    assert raised.value.server == "broken"
    assert str(raised.value).endswith("Bad token [hidden]")
    assert not slow.running


async def test_an_optional_server_is_skipped_visibly_and_not_retried_at_once(plain, caplog):
    good, broken = plain("good"), plain("broken", "exits", optional=True)
    agent, _ = agent_calling(call("good__echo", text="hi"), mcp=[good.server, broken.server])
    await agent.connect()
    assert "'broken' exited" in caplog.text
    result = await agent.run("Go.")
    assert good.calls == ["echo"]
    assert sum("'broken' exited" in (trace.error or "") for trace in result.traces) == 1
    assert len(broken.started) == 1


async def test_a_missing_program_is_named():
    agent, _ = agent_calling(mcp=[McpServer("ghost", command="no-such-program -y")])
    with pytest.raises(McpError, match="'ghost' could not be started.*no-such-program.*args="):
        await agent.run("Go.")


async def test_a_missing_working_folder_is_not_blamed_on_the_program(plain, tmp_path):
    with pytest.raises(McpError, match=r"absent.*Check its cwd=\.$"):
        await offered(mcp=[plain(cwd=tmp_path / "absent").server])


async def test_runs_that_wait_for_a_silent_server_share_one_attempt(plain):
    mute = plain("mute", "mute", connect_timeout=1)
    agent, _ = agent_calling(mcp=[mute.server])
    errors = await asyncio.gather(*(agent.connect() for _ in range(5)), return_exceptions=True)
    assert all("did not answer in 1 s" in str(error) for error in errors)
    assert len(mute.started) == 1
    assert not mute.running


@pytest.mark.parametrize("quirks", [(), ("parent",)])
async def test_a_server_that_died_is_started_again_for_the_next_call(plain, quirks):
    one = plain("plain", *quirks)

    async def kill_then_call(_):
        os.kill(one.started[0], signal.SIGKILL)
        await until(lambda: not one.running)
        return call("plain__echo", text="again")

    [event] = await outcomes(kill_then_call, mcp=[one.server])
    assert (event.status, event.result, one.calls) == ("ok", "echo: again", ["echo"])


@pytest.mark.parametrize("quirks", [(), ("parent",)])
async def test_a_call_that_may_have_run_is_not_resent_and_is_in_doubt(plain, quirks):
    one = plain("plain", *quirks)
    events = await outcomes(
        call("plain__delete", text="crash"),
        call("plain__delete", text="again"),
        call("plain__echo", text="hi"),
        mcp=[one.server],
    )
    assert [event.status for event in events] == ["unknown", "denied", "ok"]
    assert "exited with code 9" in events[0].result
    assert one.calls == ["delete", "echo"]


async def test_a_call_that_times_out_is_in_doubt_and_the_server_goes_on(plain):
    one = plain(timeout=2)
    events = await outcomes(call("plain__wait"), call("plain__echo", text="hi"), mcp=[one.server])
    assert [event.status for event in events] == ["unknown", "ok"]
    assert len(one.started) == 1


@pytest.mark.parametrize("inherited", [True, False])
async def test_closing_one_agent_spares_the_call_of_another(plain, inherited):
    one = plain()
    mcp.configure(external=[one.server])
    busy, _ = agent_calling(call("plain__wait"), mcp=inherited or [one.server])
    other, _ = agent_calling(mcp=inherited or [one.server])
    await other.connect()
    running = asyncio.create_task(busy.run("Go."))
    await until(lambda: one.calls)
    await other.close()
    one.let_go()
    assert (await running).messages[-2].text == "wait: "
    await busy.close()
    assert (len(one.started), one.running) == (1, [])


async def test_closing_everything_ends_a_call_in_doubt_and_a_later_run_reconnects(plain):
    one = plain()
    running = asyncio.create_task(outcomes(call("plain__wait"), mcp=[one.server]))
    await until(lambda: one.calls)
    await mcp.close()
    assert not one.running
    assert [event.status for event in await running] == ["unknown"]
    assert "plain__echo" in await offered(mcp=[one.server])


async def test_closing_after_a_cancelled_call_leaves_no_process(plain):
    one = plain()
    agent, _ = agent_calling(call("plain__wait"), mcp=[one.server])
    running = asyncio.create_task(agent.run("Go."))
    await until(lambda: one.calls)
    running.cancel()
    await asyncio.wait([running])
    await agent.close()
    assert not one.running


async def test_configuring_again_stops_only_the_servers_that_went(plain):
    kept, dropped = plain("kept"), plain("dropped")
    mcp.configure(external=[kept.server, dropped.server])
    await offered()
    mcp.configure(external=[kept.fields])
    await until(lambda: not dropped.running)
    assert {name.partition("__")[0] for name in await offered()} == {"kept"}
    assert len(kept.started) == 1


async def test_agents_built_per_request_share_a_process_and_are_collected(plain, monkeypatch):
    monkeypatch.setattr(connection, "LINGER", 2)
    one, agents = plain(), []
    for _ in range(200):
        agent, _ = agent_calling(call("plain__echo", text="hi"), mcp=[dict(one.fields)])
        await agent.run("Go.")
        agents.append(weakref.ref(agent._spec.remote_tools))
    assert len(one.started) == 1
    del agent
    gc.collect()
    assert not any(agent() for agent in agents)
    await until(lambda: not (one.running or pool._connections))


async def test_servers_defined_per_request_stay_bounded(plain):
    one = plain()
    for user in range(14):
        await offered(mcp=[one.fields | {"env": {"USER_TOKEN": str(user)}}])
        gc.collect()
    await until(lambda: len(one.running) <= 10)
    assert len(one.started) == 14


async def test_a_child_sees_its_env_and_not_the_secrets_of_this_process(plain, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "x")
    one = plain(env={"GIVEN": "yes"})
    await offered(mcp=[one.server])
    [[environment]] = one.noted("environment")
    assert environment["GIVEN"] == "yes"
    assert "DATABASE_PASSWORD" not in environment


async def test_a_server_may_print_rubbish_or_have_no_tools(plain):
    chatty, toolless = plain("chatty", "chatty"), plain("toolless", "toolless")
    assert "chatty__echo" in await offered(mcp=[chatty.server, toolless.server])


async def test_a_listing_without_end_is_refused(plain):
    with pytest.raises(McpError, match="more than 100 pages"):
        await offered(mcp=[plain("plain", "endless").server])


async def test_an_agent_connects_and_closes_those_that_it_consults(plain):
    one = plain()
    consulted, _ = agent_calling(mcp=[one.server])
    async with Agent("front", provider=ScriptedProvider([]), tools=[consulted.as_tool()]):
        assert one.running
    assert not one.running
