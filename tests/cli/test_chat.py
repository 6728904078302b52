"""`shirube chat` and `shirube run`, as a person at a real terminal uses them."""

import re

import pytest

from tests.cli.program import Terminal, assert_inert, on_terminal, refunds, refusal, shirube

QUESTION = "[l]ater: "


def leave(chat):
    chat.expect_exact("> ")
    chat.sendeof()
    return chat.finish()


async def test_text_streams_and_ctrl_c_stops_the_turn_but_not_the_chat(agent):
    with Terminal("shirube chat shop.py") as chat:
        chat.say("one")
        chat.say("slow")
        chat.expect_exact("The first words.")  # The model never finishes, so this has streamed.
        chat.sendintr()
        chat.expect_exact("Stopped.")
        chat.say("wait")
        chat.expect_exact("the tool is waiting")
        chat.sendintr()
        chat.expect_exact("Stopped. May still take effect: wait.")
        chat.say("history")
        chat.expect_exact("You said: one")
        leave(chat)
    statuses = [run.status for run in await agent.store.runs.list()]
    assert statuses == ["completed", "cancelled", "cancelled", "completed"]


def test_tools_handoffs_retries_and_failures_are_shown_and_the_chat_goes_on():
    with Terminal("shirube chat shop.py:forgetful") as chat:
        for text in ("flaky", "", "fail", "billing kettle", "/exit"):
            chat.say(text)
        shown = chat.finish()
    assert re.search(r"false start.*\n↺ The text above is withdrawn .*\nEcho: flaky\n", shown)
    assert "Error: gpt-6-luna: No credit.\n" in shown
    assert (
        "⇒ shop hands off to billing\nLet me look.\n"
        '→ look_up {"text": "kettle"}\n✓ look_up found kettle\nThe tool said: found kettle\n'
    ) in shown


async def test_a_gated_call_runs_only_after_a_yes(agent):
    with Terminal("shirube chat shop.py --deps shop.py:DEPS") as chat:
        for order, answers in enumerate([["n"], [""], ["what?", "Y"], ["l"]]):
            chat.say(f"refund {order}")
            chat.expect_exact(f'? refund {{"order": "{order}"}}')
            for answer in answers:
                chat.expect_exact(QUESTION)
                chat.sendline(answer)
        for key in ("c", "d"):
            chat.say(f"refund {key}")
            chat.expect_exact(QUESTION)
            chat.sendcontrol(key)
        shown = leave(chat)
    assert refunds() == ["2 with-deps"]
    [later] = await agent.pending_approvals()
    assert later.arguments == {"order": "3"} and f"approve {later.id} shop.py --deps" in shown
    assert "Stopped.\n" in shown  # It had not started, so nothing is in doubt.


def test_parallel_calls_are_asked_one_by_one_with_their_real_values_in_full():
    long = "x " * 200 + "end"
    with Terminal("shirube chat shop.py") as chat:
        chat.say(f"refund ada@example.com and {long}")
        for _ in range(2):
            which = chat.expect_exact(['? refund {"order": "ada@example.com"}', f'"{long}"}}'])
            chat.expect_exact(QUESTION)
            chat.sendline("yn"[which])
        leave(chat)
    assert refunds() == ["ada@example.com"]


def test_a_yes_that_was_typed_before_the_question_is_no_answer():
    with Terminal("shirube run shop.py 'refund 9'") as terminal:
        terminal.sendline("y")
        terminal.expect_exact(QUESTION)
        terminal.sendline("n")
        assert "✗ refund denied" in terminal.finish()
    assert not refunds()


def test_a_question_that_outlasts_the_run_ends_with_it():
    assert "did not finish in 3 s" in on_terminal("shirube run shop.py:impatient 'refund 9'", 1)
    assert not refunds()


def test_run_can_ask_although_its_input_and_output_are_redirected(folder):
    with Terminal("echo refund 9 | shirube run shop.py > answer.txt") as terminal:
        terminal.expect_exact(QUESTION)
        terminal.sendline("yes")
        terminal.finish()
    assert (folder / "answer.txt").read_text() == "The tool said: refunded 9\n"


def test_escapes_and_markup_stay_text():
    with Terminal("shirube chat shop.py") as chat:
        chat.say("nasty")
        chat.say("fail nastily")
        shown = leave(chat)
    assert_inert(shown)
    assert r"\x1b]0;title\x07" in shown


def test_ctrl_c_at_the_prompt_drops_the_line_and_the_session_can_be_resumed():
    with Terminal("shirube chat shop.py --user ada") as chat:
        chat.expect_exact("> ")
        chat.send("never mind")
        chat.expect_exact("never mind")
        chat.delaybeforesend = 0.3
        chat.send("")  # Python's readline notices a signal only while it waits for a key.
        chat.sendintr()
        chat.say("kept")
        again = re.search(r"To go on: shirube (.*)", leave(chat))[1]
    assert shirube(*again.split(), stdin=b"history").stdout == "You said: kept.\n"


def test_a_paste_of_several_lines_is_one_message():
    if "GNU" not in pytest.importorskip("readline").__doc__:
        pytest.skip("needs GNU readline")
    with Terminal("shirube chat shop.py") as chat:
        chat.say("\x1b[200~one\rtwo\x1b[201~")
        chat.expect_exact("Echo: one\r\ntwo")
        leave(chat)


def test_piped_lines_are_the_turns_of_one_conversation():
    done = shirube("chat", "shop.py:forgetful", stdin=b"\xef\xbb\xbfone\r\n\r\ntwo\r\nhistory")
    assert done.stdout == "Echo: one\nEcho: two\nYou said: one | two.\n"


def test_a_chat_with_no_terminal_and_no_input_says_so():
    assert "no terminal to chat on" in refusal("chat", "shop.py:forgetful", stdin=b"\r\n")


def test_exit_ends_a_piped_chat_too():
    assert shirube("chat", "shop.py", stdin=b"Hi\n/exit\nMore\n").stdout == "Echo: Hi\n"
