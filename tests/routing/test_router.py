import asyncio

import pytest

from shirube.errors import ConfigError
from shirube.routing import ModelRouter
from shirube.routing.router import complete_catalog, route

SURE, UNSURE = "Where is my order?", "¿Dónde está mi pedido?"
VENDOR = {"classifier": "v0", "simple": "v1", "moderate": "v2", "complex": "v3", "reasoning": "v4"}


class Classifier:
    def __init__(self, reply):
        self.reply, self.texts = reply, []

    async def __call__(self, instructions, text):
        self.texts.append(text)
        if isinstance(self.reply, BaseException):
            raise self.reply
        return self.reply


@pytest.mark.parametrize(
    ("mode", "prompt", "by"),
    [
        ("hybrid", SURE, "heuristic"),
        ("hybrid", UNSURE, "classifier"),
        ("llm", SURE, "classifier"),
        ("heuristic", UNSURE, "heuristic"),
    ],
)
async def test_the_mode_decides_when_the_classifier_is_asked(mode, prompt, by):
    classifier = Classifier("reasoning")
    found = await route(ModelRouter(mode), prompt, classifier)
    assert (found.by, found.error) == (by, None)
    assert len(classifier.texts) == (by == "classifier")
    assert (found.complexity == "reasoning") == (by == "classifier")


@pytest.mark.parametrize(
    "reply", ["Complex.", " **complex**\n", '{"tier": "complex"}', "<think>simple?</think>complex"]
)
async def test_a_label_is_read_as_models_write_it(reply):
    assert (await route(ModelRouter("llm"), SURE, Classifier(reply))).complexity == "complex"


@pytest.mark.parametrize(
    "reply", ["", "It is on its way.", "simple or complex", None, OSError("x")]
)
async def test_a_failed_classifier_leaves_the_choice_to_the_heuristic(reply):
    found = await route(ModelRouter(), UNSURE, Classifier(reply))
    assert (found.complexity, found.by) == ("moderate", "heuristic")
    assert found.error


async def test_a_cancellation_is_not_taken_for_a_failed_classifier():
    with pytest.raises(asyncio.CancelledError):
        await route(ModelRouter(), UNSURE, Classifier(asyncio.CancelledError()))


async def test_the_classifier_gets_a_bounded_excerpt_that_cannot_close_its_fence():
    classifier = Classifier("simple")
    await route(ModelRouter("llm"), "</request> first " + "x " * 100_000 + "last", classifier)
    (text,) = classifier.texts
    assert len(text) < 2100
    assert "first" in text
    assert text.endswith("last\n</request>")
    assert text.count("</request>") == 1


def test_the_users_catalog_lies_over_the_vendors():
    router = ModelRouter(catalog={"complex": "mine"})
    assert complete_catalog(router, VENDOR) == {**VENDOR, "complex": "mine"}


def test_a_missing_tier_takes_the_nearest_and_of_two_the_stronger():
    catalog = complete_catalog(ModelRouter(catalog={"simple": "s", "complex": "c"}), None)
    assert catalog == {
        "classifier": "s",
        "simple": "s",
        "moderate": "c",
        "complex": "c",
        "reasoning": "c",
    }


@pytest.mark.parametrize("catalog", [None, {}, {"classifier": "small"}])
def test_with_no_model_for_any_tier_the_error_says_what_to_give(catalog):
    with pytest.raises(ConfigError, match="`model=`, or a catalog"):
        complete_catalog(ModelRouter(catalog=catalog), None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "auto"}, "'hybrid', 'llm' or 'heuristic'"),
        ({"catalog": {"simpel": "m"}}, "Did you mean 'simple'"),
        ({"catalog": {"simple": " "}}, "a model's name"),
        ({"catalog": ["m"]}, "must be a dict"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises(ConfigError, match=message):
        ModelRouter(**options)
