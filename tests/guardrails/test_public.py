from dataclasses import replace

import pytest

from shirube import ConfigError, Pii, Security
from shirube.guardrails.runner import GuardrailConfig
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


async def test_an_answer_may_regroup_a_public_number():
    screen = screen_for()
    screen.allow_public(PAGE)
    assert (await screen.answer("Ring (415) 555 0132.")).shown == "Ring (415) 555 0132."


@pytest.mark.parametrize(
    "value",
    [
        *("support@acme.com", "No-Reply@acme.com", "eu-returns@acme.com", "kundenservice@acme.de"),
        *("1-800-222-1222", "(888) 555-0100", "+1 877 555 0100", "+44 800 123 4567"),
        *("0800 123 4567", "0120-123-456", "+800 1234 5678"),
    ],
)
async def test_role_mailboxes_and_toll_free_numbers_are_shown_whole(value):
    text = f"Contact {value} today."
    assert await screen_for().result("page", text) == text
    assert await screen_for().answer(text) == (text, text)
    assert await screen_for({"pii": {"redact": False}}).prompt(text) == text


@pytest.mark.parametrize(
    "value",
    ["tom.sales@acme.com", "supporter@acme.com", "801-555-0132", "18882345678", "+91 80023 45678"],
)
async def test_a_persons_value_that_is_much_like_one_is_masked(value):
    assert value not in await screen_for().result("page", f"Phone or email: {value}")


async def test_a_role_mailbox_that_the_user_gives_is_kept_from_the_model():
    screen = screen_for()
    own = await screen.prompt("info@ada-plumbing.com")
    assert own.startswith("[EMAIL_")
    assert await screen.result("find", "info@ada-plumbing.com") == own


def listing(*public):
    return Security(pii=Pii(public=public))


@pytest.mark.parametrize(
    "value", ["Jane@ACME.com", "ceo@partner.org", "+44 20 7946 0958", "020 7946 0958", "10.1.2.3"]
)
async def test_listed_values_and_domains_are_never_masked(value):
    screen = screen_for(listing("@acme.com", "ceo@partner.org", "+44 (0)20 7946 0958", "10.1.2.3"))
    assert await screen.prompt(value) == await screen.result("page", value) == value
    assert (await screen.answer(value)).shown == value


@pytest.mark.parametrize(
    "value", ["jane@notacme.com", "jane@acme.com.example.org", "cfo@partner.org", "212-555-0132"]
)
async def test_a_near_miss_of_a_listed_value_is_masked(value):
    screen = screen_for(listing("@acme.com", "ceo@partner.org", "555-0132"))
    assert value not in await screen.result("page", f"jane@acme.com {value}")


@pytest.mark.parametrize(("specialist", "passes"), [(False, True), (True, False)])
async def test_after_a_handoff_a_value_must_be_public_to_each_agent_that_masks(specialist, passes):
    screen = screen_for(listing("@acme.com"))
    await screen.hand_over(GuardrailConfig(specialist), "Hello")
    assert (screen.mask("jane@acme.com") == "jane@acme.com") == passes


@pytest.mark.parametrize("public", ["@acme.com", ["@"], [4155550132], ["*@acme.com"]])
def test_a_bad_list_is_refused(public):
    with pytest.raises(ConfigError, match="Pii's public"):
        Pii(public=public)
