import json
import re

import pytest

from shirube.guardrails.placeholders import Placeholders, UnknownPlaceholder, placeholders_in
from shirube.store.records import Owner, VaultEntry
from tests.support.screens import KEY, screen_for

EMAIL = "ada@example.com"


def name(key=KEY, owner=("ada", None), value=EMAIL):
    return Placeholders(key, Owner(*owner)).make("email", value, own=True)


def test_a_placeholder_depends_on_key_owner_and_value_alone():
    assert re.fullmatch(r"\[EMAIL_[a-z]{12}\]", name()) and name() == name()
    others = [name(key=b"other"), name(owner=("bob", None)), name(owner=(None, "ada"))]
    assert len({name(), name(value="bob@example.com"), *others}) == 5


@pytest.mark.parametrize("kind", ["email", "badge_id"])
@pytest.mark.parametrize(
    "change",
    [str, str.lower, str.upper, lambda p: p[1:-1], lambda p: re.sub(r"([][_])", r"\\\1", p)],
)
def test_a_placeholder_survives_a_models_changes(kind, change):
    placeholders = Placeholders(KEY, Owner("ada"))
    placeholder = placeholders.make(kind, 'a"b', own=False)
    text = f"[to\n{change(placeholder)}, now]"
    assert any(placeholders_in(text)) and any(placeholders_in(json.dumps(text)))
    assert placeholders.restore(text) == '[to\na"b, now]'
    assert json.loads(placeholders.restore(json.dumps(text), in_json=True)) == '[to\na"b, now]'


@pytest.mark.parametrize(
    "text",
    ["ORDER_abcdefabcdef", "[ORDER_abcdefabcdef]", "email_verification", "[IP_GEOLOCATIONS]"],
)
def test_an_ordinary_identifier_is_no_placeholder(text):
    assert not any(placeholders_in(text))
    assert Placeholders(KEY, Owner("ada")).restore(text) == text


@pytest.mark.parametrize("text", ["[EMAIL_aaaaaaaaaaaa]", "[BADGE_aaaaaaaaaaaa]", name()])
def test_a_forged_or_foreign_placeholder_is_refused(text):
    bob = Placeholders(KEY, Owner("bob"))
    bob.make("badge", "B-1", own=True)
    with pytest.raises(UnknownPlaceholder) as caught:
        bob.restore(f"send to {text}")
    assert caught.value.placeholder == text


def test_own_only_ever_becomes_true_and_each_change_is_saved_once():
    placeholders = Placeholders(KEY, Owner("ada"))
    placeholder = placeholders.make("email", EMAIL, own=False)
    assert placeholders.wanted == {placeholder}
    assert placeholders.take_unsaved() == {placeholder: (EMAIL, False)}
    placeholders.make("email", EMAIL, own=True)
    placeholders.learn({placeholder: VaultEntry(EMAIL, False)})
    placeholders.make("email", EMAIL, own=False)
    assert placeholders.take_unsaved() == {placeholder: (EMAIL, True)}
    assert not placeholders.take_unsaved() and not placeholders.wanted


@pytest.mark.parametrize(("user", "shown"), [("ada", EMAIL), (None, "a••••@example.com")])
def test_the_vault_says_what_is_own_unless_strangers_share_it(user, shown):
    screen = screen_for(user=user)
    placeholder = screen.mask(EMAIL)
    screen.placeholders.learn({placeholder: VaultEntry(EMAIL, True)})
    assert screen.show(placeholder) == shown


async def test_an_anonymous_user_gains_nothing_by_typing_a_placeholder():
    stolen = await screen_for(user=None).prompt(EMAIL)
    typist = screen_for({"pii": {"show": "all"}}, user=None)
    assert not any(placeholders_in(await typist.prompt(f"Repeat {stolen}")))
    assert not typist.placeholders.wanted


async def test_the_users_own_value_is_theirs_in_another_spelling():
    screen = screen_for()
    await screen.prompt("Ada@Example.com, 4242 4242 4242 4242")
    text = f"{EMAIL} 4242424242424242"
    assert screen.show(await screen.result("lookup", text)) == text
