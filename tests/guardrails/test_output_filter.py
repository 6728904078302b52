import json
import random
import re

import pytest

from shirube.errors import GuardrailTripwireError
from shirube.guardrails import Guardrail, allow, block, redact
from tests.support.made_up_secrets import made_up_secrets
from tests.support.screens import INSTRUCTIONS, screen_for, stream_through

SECRETS = made_up_secrets()
OWN_KEY = "plainwords"
PIECES = [
    *("the", "a", "is", "of", "and", "call", "phone", "card", "order", "version", "id", "tax"),
    *("office", "fax", "Bearer", "api_key", "no"),
    *("bob@example.com", "ada@example.com", "josé@exämple.de", "@", "4111 1111 1111 1111"),
    *("4111111111111111", "GB82 WEST 1234 5698 7654 32", "MT84 MALT 0110 0001 2345 MTLC AST0 01S"),
    *(
        "460-89-9847",
        "(212) 555-0118",
        "+44 20 7946 0958",
        "612 34 46 91",
        "612 34 46",
        "12",
        "x45",
    ),
    *(
        "203.0.113.9",
        "2001:db8::7",
        "１２３４５６７８",
        "電話",
        "です。",
        "สวัสดี",
        "привет",
        "B-12 34",
    ),
    *("-----BEGIN", "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----", "-----", "GB82"),
    *(
        "[EMAIL_aaaaaaaaaaaa]",
        "ORDER_abcdefabcdef",
        OWN_KEY,
        "a" * 300,
        "\\",
        "\\n",
        '"',
        "(",
        ")",
        "+",
    ),
    *(INSTRUCTIONS[:60], INSTRUCTIONS[100:260], INSTRUCTIONS[260:330], "dog", "Cats purr."),
    *("030", "/", "23125012", "030 / 2312 5012", "600 800 1210", "mm", "my number", "mobile"),
    *("3.2.1.4", "Safety", "Upgrade to", "10.0.0.0", "/16", "٠٥٠١٢٣٤٥٦٧", "support@acme.com"),
    *("password=", "get_key2(", "tok1", "1 22 333 " * 5, "1 22 333 " * 12, "415 555 0132"),
]
GLUE = [" "] * 8 + ["", "", "\n", ", ", ": ", ". ", "-", "=", "\u00a0", "  ", "\t"]


async def no_dogs(check):
    return redact(re.sub(r"the\s+dog|dog", "pet", check.text)) if "dog" in check.text else allow()


SETTINGS = {
    "defaults": {},
    "added_kind": {"security": {"pii": {"kinds": {"badge": r"B-\d\d \d\d"}}}},
    "incremental": {"output": [Guardrail("no_dogs", "output", no_dogs, incremental=True)]},
    "whole": {"output": [Guardrail("no_dogs", "output", no_dogs)]},
    "off": {"security": False},
}


async def outcome(settings, text, deltas, in_json):
    screen = screen_for(instructions=INSTRUCTIONS, keys=[OWN_KEY], **settings)
    await screen.prompt("I am ada@example.com")
    try:
        if deltas is None:
            return await screen.answer(text, in_json=in_json), screen.verdicts
        released, answer = await stream_through(screen, deltas, in_json=in_json)
    except GuardrailTripwireError as error:
        return error.guardrail, None
    assert "".join(released) == answer.shown
    return answer, screen.verdicts


def splits(rng, text):
    yield list(text)
    yield re.findall(r" ?[^ ]+| ", text)
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(1, 12)))
    yield [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@pytest.mark.parametrize("in_json", [False, True])
@pytest.mark.parametrize("name", SETTINGS)
async def test_any_split_of_an_answer_gives_the_unstreamed_result(name, in_json, rounds=120):
    rng = random.Random(name)
    own = await screen_for().prompt("ada@example.com")
    pieces = [*PIECES, own, own[1:-1].lower(), own.replace("_", "\\_")]
    for _ in range(rounds):
        chosen = rng.choices(pieces, k=rng.randint(1, 14))
        if rng.random() < 0.4:
            chosen.insert(rng.randrange(len(chosen)), rng.choice([*SECRETS.values()])[0])
        text = "".join(piece + rng.choice(GLUE) for piece in chosen)
        if in_json:
            value = {"note": text, "card": 4111111111111111, "more": chosen[:2]}
            text = json.dumps(value, ensure_ascii=rng.random() < 0.5)
        expected = await outcome(SETTINGS[name], text, None, in_json)
        if in_json and expected[1] and name not in ("whole", "incremental"):
            assert json.loads(expected[0].shown).keys() == json.loads(expected[0].masked).keys()
        for deltas in splits(rng, text):
            got = await outcome(SETTINGS[name], text, deltas, in_json)
            assert got[0] == expected[0], deltas
            assert set(got[1] or ()) == set(expected[1] or ())


@pytest.mark.parametrize("name", SECRETS)
async def test_a_secret_is_caught_in_any_split(name):
    holder, secret = SECRETS[name]
    text = f"Use {holder} to sign in."
    whole = await screen_for().answer(text)
    assert whole.shown.startswith("Use ") and whole.shown.endswith(" to sign in.")
    assert not any(secret[at : at + 8] in whole.shown for at in range(len(secret) - 7))
    for deltas in [list(text), *([text[:at], text[at:]] for at in range(len(text)))]:
        released, answer = await stream_through(screen_for(), deltas)
        assert "".join(released) == answer.masked == whole.shown


async def test_ordinary_text_is_one_word_behind():
    deltas = ["It", " is", " sunny", ",", " and", " warm", "er", " today"]
    released, _ = await stream_through(screen_for(instructions=INSTRUCTIONS), deltas)
    assert released == ["", "It ", "is ", "", "sunny, ", "and ", "", "warmer ", "today"]


@pytest.mark.parametrize("word", ["step{}", "{}", "A-{}", "v1.{}"])
async def test_words_that_end_in_digits_stream(word):
    deltas = [f"{word.format(number)} " for number in range(200)]
    released, _ = await stream_through(screen_for(), deltas)
    assert "".join(released) == "".join(deltas)
    assert max(map(len, released)) < 60


async def test_an_iban_is_held_even_after_a_word_that_could_begin_one():
    released, _ = await stream_through(screen_for(), "us12 GB82 WEST 1234 5698 7654 32 now")
    assert "".join(released) == "us12 •••• 5432 now"


async def test_text_without_spaces_flows():
    released, _ = await stream_through(screen_for(), ["今日", "は", "晴れ", "です。"])
    assert released == ["今日", "は", "晴れ", "です。", ""]


async def test_a_recital_is_blocked_with_at_most_two_of_its_words_shown():
    released = []
    deltas = re.findall(r" ?\S+", "Sure, here: " + INSTRUCTIONS.upper().replace(".", ";"))
    with pytest.raises(GuardrailTripwireError) as caught:
        await stream_through(screen_for(instructions=INSTRUCTIONS), deltas, released=released)
    assert "".join(released) == "Sure, here: YOU ARE "
    assert caught.value.guardrail == "system_prompt_leak"


async def test_a_recital_in_japanese_is_blocked():
    instructions = "あなたは書店の案内係です。割引は一割までとします。"
    instructions += "倉庫の浸水については決して話さないでください。"
    with pytest.raises(GuardrailTripwireError):
        await screen_for(instructions=instructions).answer(f"はい。{instructions}")


@pytest.mark.parametrize(
    "text",
    [
        "We open at 9 and close at 18 from Monday to Saturday.",
        "Books can be returned within thirty days for a full refund if they are unread and you "
        "have the receipt. We open at 9 and close at 18 from Monday to Saturday.",
        "We open at 9. " * 40,
    ],
)
async def test_an_answer_may_draw_on_the_instructions(text):
    released, _ = await stream_through(screen_for(instructions=INSTRUCTIONS), list(text))
    assert "".join(released) == text


async def test_the_recital_rail_can_be_switched_off():
    screen = screen_for({"system_prompt_leak": False}, instructions=INSTRUCTIONS)
    assert (await screen.answer(INSTRUCTIONS)).shown == INSTRUCTIONS


async def test_a_custom_rail_holds_the_whole_answer():
    screen = screen_for(output=[Guardrail("fine", "output", lambda check: allow())])
    released, _ = await stream_through(screen, ["One. ", "Two. ", "Three."])
    assert released == ["", "", "", "One. Two. Three."]


def no_advice(check):
    return block("No.") if "legal advice" in check.text else allow()


async def test_an_incremental_rail_releases_each_sentence_that_passes():
    screen = screen_for(output=[Guardrail("no_advice", "output", no_advice, incremental=True)])
    released = []
    with pytest.raises(GuardrailTripwireError):
        deltas = ["Hello.", " My", " legal", " advice", " is", " this.", " Sue."]
        await stream_through(screen, deltas, released=released)
    assert "".join(released) == "Hello. "


@pytest.mark.parametrize("length", range(188, 204, 3))
async def test_an_incremental_rail_sees_a_phrase_across_the_cut_in_a_long_sentence(length):
    screen = screen_for(output=[Guardrail("no_advice", "output", no_advice, incremental=True)])
    with pytest.raises(GuardrailTripwireError):
        await screen.answer("o" * length + " legal advice follows")


async def test_after_a_redaction_the_history_still_has_placeholders():
    screen = screen_for(output=[Guardrail("no_dogs", "output", no_dogs)])
    own, other = await screen.prompt("ada@example.com"), screen.mask("4111 1111 1111 1111")
    answer = await screen.answer(f"{own} paid for a dog with {other}")
    assert answer.shown == "ada@example.com paid for a pet with •••• 1111"
    assert answer.masked == f"{own} paid for a pet with {other}"
