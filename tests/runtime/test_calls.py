import asyncio
import contextvars
import functools
import json
import threading
from collections.abc import Iterable

import pytest

from shirube import Document, OutcomeUnknownError, RunContext, ToolCall, ToolError, tool
from shirube.testing import Reply, call
from tests.support.agents import error_in, kinds, results, scripted


@pytest.fixture
def ran():
    return []


@pytest.fixture
def echo(ran):
    def echo(text: str = "default", dry_run: bool = False):
        ran.append(text)
        return text

    return echo


async def test_a_run_calls_a_tool_and_answers_from_its_result(go, echo):
    agent, model = scripted(
        [call("echo", text="21"), lambda r: f"It is {results(r)[0]}."], tools=[echo]
    )
    result = await go(agent, "Weather?")
    assert (result.output, result.turns, result.model) == ("It is 21.", 2, "scripted")
    assert (result.usage.total_tokens, result.agent_name, result.handoffs) == (30, "assistant", [])
    assert result.output_parsed is None and result.complexity is None and result.duration_ms > 0
    assert [m.role for m in result.messages] == ["user", "assistant", "tool", "assistant"]
    assert list(dict.fromkeys(kinds(result.events))) == [
        "run.started",
        "model.called",
        "tool.started",
        "tool.completed",
        "text.streamed",
        "run.completed",
    ]
    assert model.requests[0].instructions == "Be concise."


async def test_empty_arguments_mean_none_and_strings_arrive_unchanged(go, echo, ran):
    replies = [
        ToolCall("a", "echo", ""),
        call("echo", text="\n\n"),
        call("echo", text="none"),
        "ok",
    ]
    agent, _ = scripted(replies, tools=[echo])
    await go(agent, "go")
    assert ran == ["default", "\n\n", "none"]


BAD_CALLS = [
    (call("missing"), "Valid tools: echo"),
    (ToolCall("", "echo", '{"text": '), "Invalid JSON"),
    (ToolCall("", "echo", "[1]"), "Invalid arguments"),
    (ToolCall("", "echo", "[" * 100_000), "Invalid JSON"),
    (call("echo", text=5), "text: Input should be a valid string"),
    (call("echo", dryrun=True), "dryrun: Extra inputs"),
]


@pytest.mark.parametrize(("bad", "told"), BAD_CALLS, ids=range(len(BAD_CALLS)))
async def test_a_bad_call_runs_nothing_and_may_be_mended(go, echo, ran, bad, told):
    good = call("echo", text="ok")
    agent, _ = scripted([*[good] * 5, bad, bad, good, bad, "done"], tools=[echo])
    result = await go(agent, "go")
    assert ran == ["ok"] * 6 and result.output == "done"
    assert told in error_in(results(result)[5])


@pytest.mark.parametrize("retries", [0, 2])
async def test_tool_error_is_raised_once_the_retries_are_spent(go, echo, retries):
    agent, model = scripted(lambda request: call("missing"), tools=[echo], tool_retries=retries)
    with pytest.raises(ToolError) as raised:
        await go(agent, "go")
    assert raised.value.tool == "missing"
    assert len(model.requests) == raised.value.partial.turns == retries + 1


@pytest.mark.parametrize("arguments", ['{"text":"a","dry_run":fa', "", '{"text":"a"}'])
async def test_a_reply_cut_off_by_the_token_limit_runs_nothing(go, echo, ran, arguments):
    cut = Reply(calls=[ToolCall("", "echo", arguments)], finish="length")
    agent, _ = scripted([cut, "sorry"], tools=[echo])
    assert "truncated" in error_in(results(await go(agent, "go"))[0])
    assert ran == []


async def test_an_exception_goes_to_the_model_and_is_no_slip(go):
    def fail():
        raise LookupError("no such order")

    agent, _ = scripted([call("fail"), "sorry"], tools=[fail], tool_retries=0)
    result = await go(agent, "go")
    assert json.loads(results(result)[0]) == {"error": "no such order"}
    assert "no such order" in next(t.error for t in result.traces if t.name == "tool.call")


async def test_results_are_sent_in_call_order_and_reported_as_they_come(go):
    finished = []

    async def slow():
        while not finished:
            await asyncio.sleep(0.001)
        return "slow"

    async def quick():
        finished.append(True)
        return "quick"

    agent, model = scripted([[call("slow"), call("quick")], "ok"], tools=[slow, quick])
    result = await go(agent, "go")
    assert results(model.requests[1]) == ["slow", "quick"]
    assert [e.name for e in result.events if e.type == "tool.completed"] == ["quick", "slow"]


async def test_calls_that_share_an_id_each_get_their_own_result(echo):
    same = [ToolCall("x", "echo", '{"text": "a"}'), ToolCall("x", "echo", '{"text": "b"}')]
    agent, _ = scripted([same, "ok"], tools=[echo])
    assert results(await agent.run("go")) == ["a", "b"]


async def test_sync_tools_overlap_see_the_context_and_leave_the_loop_free(go):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    together = threading.Barrier(3, timeout=20)

    def blocking():
        together.wait()
        return tenant.get()

    async def on_the_loop():
        while together.n_waiting < 2:
            await asyncio.sleep(0.001)
        return together.wait() >= 0

    calls = [call("blocking"), call("blocking"), call("on_the_loop")]
    agent, _ = scripted([calls, "ok"], tools=[blocking, on_the_loop])
    assert results(await go(agent, "go")) == ["acme", "acme", "true"]


@pytest.mark.parametrize("how", ["timeout", "raise"])
@pytest.mark.parametrize("flag", [None, "idempotent", "read_only"])
async def test_a_call_with_an_unknown_outcome_is_not_repeated_unless_that_is_safe(go, flag, how):
    keys = []

    @tool(timeout=0.05, **({flag: True} if flag else {}))
    async def pay(ctx: RunContext, amount: int, note: str = ""):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1 and how == "raise":
            raise OutcomeUnknownError("the bank hung up")
        await asyncio.sleep(30 if len(keys) == 1 else 0)
        return "paid"

    agent, _ = scripted([call("pay", amount=5), call("pay", note="", amount=5), "ok"], tools=[pay])
    first, second = results(await go(agent, "go"))
    assert "Outcome unknown" in first
    if flag:
        assert second == "paid" and keys[0] == keys[1] != ""
    else:
        assert "Check with the user" in second and len(keys) == 1


async def test_idempotency_keys_differ_between_users_conversations_and_arguments(store):
    def pay(ctx: RunContext, amount: int):
        return ctx.idempotency_key

    async def key(amount, **options):
        agent, _ = scripted(
            [call("pay", amount=amount), "ok"], tools=[pay], store=store, security=False
        )
        return results(await agent.run("go", **options))[-1]

    usual = {"user_id": "ada", "session_id": "s"}
    keys = [
        await key(1, **usual),
        await key(2, **usual),
        await key(1, user_id="bob", session_id="s"),
        await key(1, user_id="ada", session_id="t"),
        await key(1),
        await key(1),
    ]
    assert len(set(keys)) == 6 and await key(1, **usual) == keys[0]


async def test_a_tools_exception_is_logged_with_its_place_and_masked(go, caplog):
    def look_up(email: str):
        return {}[email]

    agent, _ = scripted([call("look_up", email="ada@example.com"), "Sorry."], tools=[look_up])
    await go(agent, "I am ada@example.com")
    assert f"The tool 'look_up' raised KeyError at {__file__}:" in caplog.text
    assert "ada@example.com" not in caplog.text


@pytest.mark.parametrize("secret", [True, False])
async def test_a_removed_secret_cannot_be_written_back_as_its_marker(go, secret):
    files = {"app.conf": f"password={'hunter2hunter2' if secret else '[REDACTED]'}\nworkers=2"}

    def edit(request):
        return call("write", text=results(request)[0].replace("workers=2", "workers=4"))

    read = tool(lambda: files["app.conf"], name="read", read_only=True)
    write = tool(lambda text: files.update({"app.conf": text}), name="write")
    agent, _ = scripted([call("read"), edit, "Done."], tools=[read, write])
    result = await go(agent, "Use four workers")
    assert ("would destroy" in results(result)[1]) is secret
    kept = "password=hunter2hunter2\nworkers=2" if secret else "password=[REDACTED]\nworkers=4"
    assert files["app.conf"] == kept


async def test_an_approval_rule_gets_only_the_arguments_that_it_names(go):
    @tool(require_approval=lambda amount: amount > 100)
    def refund(order: str, amount: int):
        return "refunded"

    calls = [call("refund", order="9", amount=amount) for amount in (5, 500)]
    agent, _ = scripted([calls, "Done."], tools=[refund])
    small, large = results(await go(agent, "go"))
    assert small == "refunded" and "requires approval" in large


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def finds_nothing():
    return next(iter(()))


def fails_midway():
    yield "a row"
    raise LookupError("The database has gone.")


@pytest.mark.parametrize(
    ("function", "told"),
    [
        (finds_nothing, '{"error": "StopIteration'),
        (fails_midway, '{"error": "The database has gone."}'),
        (lambda: functools.reduce(lambda inner, _: [inner], range(3000), []), "[[["),
        (lambda: Unprintable(), "<Unprintable"),
        (lambda: Document("not bytes", "text/plain"), '[{"data":"not bytes"'),
    ],
)
async def test_whatever_a_tool_does_the_model_hears_of_it(function, told):
    agent, _ = scripted([call("odd"), "Done."], tools=[tool(function, name="odd")], timeout=60)
    assert results(await agent.run("go"))[0].startswith(told)


async def test_an_iterable_parameter_arrives_whole():
    def total(ctx: RunContext, amounts: Iterable[int]):
        return sum(amounts)

    agent, _ = scripted([call("total", amounts=[1, 2]), "Done."], tools=[total])
    assert results(await agent.run("go")) == ["3"]
