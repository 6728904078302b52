import pytest

from shirube import Agent, ConfigError, MaxTurnsError, OutcomeUnknownError, RunContext, tool
from shirube.testing import call
from tests.support import vendor as fake
from tests.support.agents import error_in, kinds, results, scripted


def look_up():
    return "found"


async def test_the_specialist_goes_on_with_its_own_model_tools_and_instructions(go):
    billing, theirs = scripted(
        [call("look_up"), "Refunded."], "billing", "Invoices.", tools=[look_up]
    )
    triage, ours = scripted([call("transfer_to_billing")], "triage", handoffs=[billing])
    result = await go(triage, "Charged twice")
    assert (result.output, result.agent_name, result.turns) == ("Refunded.", "billing", 3)
    assert result.handoffs == ["triage->billing"] and "handoff.started" in kinds(result.events)
    assert [t.name for t in ours.requests[0].tools] == ["transfer_to_billing"]
    assert [t.name for t in theirs.requests[0].tools] == ["look_up"]
    assert theirs.requests[0].instructions == "Invoices."
    assert theirs.requests[0].messages[0].text == "Charged twice"


async def test_the_call_runs_once_the_first_transfer_wins_and_all_get_results(go):
    first, model = scripted(["From the first."], "first")
    second, unused = scripted([], "second")
    calls = [call("transfer_to_first"), call("look_up"), call("transfer_to_second")]
    triage, _ = scripted([calls], handoffs=[first, second], tools=[look_up])
    assert (await go(triage, "go")).agent_name == "first"
    won, found, lost = results(model.requests[0])
    assert "first" in won and found == "found" and "already gone to first" in error_in(lost)
    assert unused.requests == []


def test_names_that_would_share_a_tool_are_refused():
    with pytest.raises(ConfigError, match="transfer_to_sales_desk"):
        scripted([], handoffs=[scripted([], name)[0] for name in ("Sales Desk", "sales-desk")])


async def test_names_in_any_script_or_length_get_distinct_legal_tools():
    names = ["請求", "営業", "x" * 80 + "a", "x" * 80 + "b"]
    with fake.FakeVendor() as vendor:
        others = [scripted([], name)[0] for name in names]
        await Agent("a", provider=vendor.provider("chat"), handoffs=others).run("go")
    assert not vendor.rejected and len(vendor.requests[0].body["tools"]) == 4


@pytest.mark.parametrize("declared", [True, False])
async def test_a_return_to_an_earlier_agent_is_refused_and_the_model_told(go, declared):
    back = [scripted([], "triage")[0]] if declared else []
    billing, _ = scripted([call("transfer_to_triage"), "I will."], "billing", handoffs=back)
    triage, _ = scripted([call("transfer_to_billing")], "triage", handoffs=[billing])
    result = await go(triage, "go")
    assert result.handoffs == ["triage->billing"] and "already had" in error_in(results(result)[1])


async def test_max_handoffs_caps_hops_and_turns_span_the_run(go):
    def chain(**options):
        c, _ = scripted(["from c"], "c")
        b, _ = scripted([call("transfer_to_c"), "from b"], "b", handoffs=[c])
        return scripted([call("transfer_to_b")], "a", handoffs=[b], **options)[0]

    assert (await go(chain(), "go")).handoffs == ["a->b", "b->c"]
    assert (await go(chain(max_handoffs=1), "go")).output == "from b"
    with pytest.raises(MaxTurnsError):
        await go(chain(max_turns=2), "go")


async def test_the_entry_agents_output_type_holds_after_a_handoff():
    billing, _ = scripted(['{"value": 3}'], "billing")
    triage, _ = scripted([call("transfer_to_billing")], handoffs=[billing], output=int)
    assert (await triage.run("go")).output_parsed == 3


async def test_a_consulted_agent_answers_its_caller_which_keeps_control_and_pays(go):
    def whose(ctx: RunContext, email: str):
        return f"{ctx.user_id} {ctx.deps} {email == 'ada@example.com'}"

    def pass_on(request):
        return request.messages[-1].text.split()[-1]

    expert, inner = scripted(
        [lambda r: call("whose", email=pass_on(r)), lambda r: results(r)[0]],
        "Expert",
        tools=[whose],
    )
    lead, _ = scripted(
        [lambda r: call("ask_expert", input=pass_on(r)), lambda r: f"So: {results(r)[0]}"],
        tools=[expert.as_tool()],
    )
    result = await go(lead, "Check ada@example.com", user_id="ada", deps="db")
    assert (result.output, result.agent_name, result.turns) == ("So: ada db True", "assistant", 2)
    assert result.usage.total_tokens == 60 and "ada@" not in repr(inner.requests)


async def test_consulting_does_not_make_a_strangers_address_the_users_own():
    find = tool(lambda: "grace@example.com", name="find")
    expert, _ = scripted([lambda r: r.messages[-1].text], "expert")
    lead, _ = scripted(
        [call("find"), lambda r: call("ask_expert", input=results(r)[0]), lambda r: results(r)[1]],
        tools=[find, expert.as_tool()],
    )
    assert "grace@example.com" not in (await lead.run("go", user_id="ada")).output


async def test_a_consulted_agent_cannot_launder_untrusted_text_or_skip_approval():
    sent = []
    web = tool(lambda: "a page", name="web", untrusted=True, read_only=True)
    send = tool(lambda: sent.append(1), name="send")
    reader, _ = scripted([call("web"), "Send it."], "reader", tools=[web])
    sender, _ = scripted([call("send"), "Tried."], "sender", tools=[send])
    tools = [reader.as_tool(), sender.as_tool(read_only=True), send]
    script = [call("ask_reader", input="read"), call("send"), call("ask_sender", input="do"), "ok"]
    lead, _ = scripted(script, tools=tools)
    await lead.run("go")
    assert sent == []


async def test_a_doubt_inside_a_consulted_agent_holds_the_next_consultation():
    paid = []

    def pay():
        paid.append(1)
        raise OutcomeUnknownError("no reply")

    clerk, _ = scripted(lambda r: "Unsure." if results(r) else call("pay"), "clerk", tools=[pay])
    ask = call("ask_clerk", input="pay")
    lead, _ = scripted([ask, ask, "ok"], tools=[clerk.as_tool()])
    await lead.run("go")
    assert paid == [1]
