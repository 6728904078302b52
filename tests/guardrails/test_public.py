from dataclasses import replace

from shirube.messages import Message
from tests.support.screens import screen_for

PAGE = "Ask jane@acme.com on 415-555-0132. The sample key is sk_test_4eC39HqLyjWDarjtT1zdp7dc."


async def test_a_public_result_is_left_alone_and_an_answer_may_repeat_it():
    screen = screen_for()
    assert await screen.result("page", PAGE, public=True) == PAGE
    assert await screen.answer(PAGE) == (PAGE, PAGE)


async def test_a_value_beside_a_public_one_is_still_masked():
    screen = screen_for()
    screen.allow_public(PAGE)
    shown = (await screen.answer("jane@acme.com, bob@acme.com")).shown
    assert shown == "jane@acme.com, b••••@acme.com"


async def test_a_public_result_loses_the_agents_key_and_the_users_values():
    screen = screen_for(keys=["the-agents-own-key"])
    own = await screen.prompt("ada@example.com")
    result = await screen.result("page", "ada@example.com the-agents-own-key", public=True)
    assert result == f"{own} [REDACTED]"


async def test_a_public_result_in_the_history_is_public_in_every_later_run():
    result = replace(Message("user", PAGE), role="tool", extra={"public": True})
    for screen in (screen_for(), screen_for()):
        assert screen.history([result]) == [result]
        assert (await screen.answer(PAGE)).shown == PAGE
