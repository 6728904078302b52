"""`shirube approvals`."""

import json
import re

from tests.cli import shop
from tests.cli.program import Terminal, assert_inert, on_terminal, refunds, refusal, shirube


async def deferred(agent, order, user="ada"):
    return (await agent.run(f"refund {order}", user_id=user, approval="defer")).approvals[0].id


async def test_an_unattended_run_defers_and_the_command_that_it_prints_approves_once(agent):
    asked = shirube("run", "shop.py", "refund 9", "--deps", "shop.py:DEPS", code=3)
    words = re.search(r"refund awaits approval: shirube (.*)", asked.stderr)[1].split()
    assert not refunds()
    assert shirube(*words, "--by", "maria").stdout == "The tool said: refunded 9\n"
    assert "already approved by maria" in refusal(*words, code=1)
    assert refunds() == ["9 with-deps"]


async def test_a_denial_gives_the_model_its_reason_and_is_on_record(agent):
    id = await deferred(agent, 9)
    words = "approvals", "deny", id, "shop.py", "--reason", "Too late.", "--json"
    assert "Too late." in json.loads(shirube(*words, LOGNAME="maria").stdout)["output"]
    [decision] = shirube("approvals", "--store", "shop.db", "--decided").stdout.splitlines()
    assert re.fullmatch(rf"{id}\tada\trefund\t.*\tdenied .* · by maria · Too late.", decision)
    assert not refunds()


async def test_the_agent_lists_real_values_and_the_store_masked_ones(agent):
    id = await deferred(agent, "ada@example.com")
    await deferred(agent, 9, user="bob")
    [real] = json.loads(shirube("approvals", "shop.py", "--user", "ada", "--json").stdout)
    [masked] = json.loads(shirube("approvals", "--store", "shop.db", "-u", "ada", "--json").stdout)
    assert real["id"] == id and real.pop("arguments") == {"order": "ada@example.com"}
    assert masked.pop("arguments")["order"].startswith("[EMAIL_") and masked == real


async def test_an_approver_sees_all_of_the_arguments_and_nothing_is_invisible(agent):
    order = f"{shop.NASTY} \u202egpj.exe\u200b {'x ' * 500}end"
    await deferred(agent, order)
    shown = on_terminal("shirube approvals shop.py")
    assert_inert(shown)
    assert shown.replace("·", "").isascii()
    assert json.loads(re.search(r"refund (\{.*\})", shown)[1]) == {"order": order}


async def test_an_approved_call_that_fails_is_a_failure(agent):
    done = shirube("approvals", "approve", await deferred(agent, "lost"), "shop.py", "-q", code=1)
    assert done.stderr.splitlines()[-1].startswith("Error: refund was approved, and ended as error")


async def test_a_call_that_waits_for_its_user_is_confirmed_by_the_command_that_is_printed(agent):
    asked = shirube("run", "shop.py:careful", "refund 9 and 10", "--user", "ada", code=3)
    first, second = (w.split() for w in re.findall(r"confirmation: shirube (.*)", asked.stderr))
    assert json.loads(shirube("approvals", "shop.py", "--json").stdout) == []
    assert len(json.loads(shirube("approvals", "shop.py", "--for-users", "--json").stdout)) == 2
    shirube(*first)
    shirube("approvals", "withdraw", second[2], "shop.py")
    assert "already withdrawn" in refusal(*second, code=1) and len(refunds()) == 1


async def test_chat_asks_its_user_to_confirm(agent):
    with Terminal("shirube chat shop.py:careful --user ada") as terminal:
        for order, answer, outcome in ("9", "n", "not approved"), ("10", "y", "refunded 10"):
            terminal.say(f"refund {order}")
            terminal.expect_exact("Go ahead?")
            terminal.sendline(answer)
            terminal.expect(f"The tool said: .*{outcome}")
        terminal.say("/exit")
        terminal.finish(0)
    assert refunds() == ["10"]
