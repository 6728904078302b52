import pytest

from shirube.guardrails.injection import prefilter, rules
from shirube.guardrails.injection.patterns import Parser, Passage, starts, tokens


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("a b", "a b a c a b", [0, 4]),
        ("a (b | c d)", "a c d a c", [0]),
        ("a [b]2 c", "a c a b b c a b b b c", [0, 2]),
        ("a ~2 b", "a x b a . b", [0]),
        ("a ~~2 b", "a x b a . b", [0, 3]),
        ("a !(b c)", "a b c a b", [3]),
        ("^(b c) a", "b c a c a", [4]),
        ("instr* NAME", "instructions x instr y inst x", [0, 2]),
        ("règles 规则", "regles 规 则", [0]),
    ],
)
def test_the_notation_means_what_it_says(pattern, text, expected):
    found = starts(Parser({"NAME": "x | y"}).parse(pattern), Passage(text.split()))
    assert found == sum(1 << position for position in expected)


@pytest.mark.parametrize("language", ["english", "european"])
def test_the_screen_clears_no_text_that_a_rule_could_match(language):
    for number, (label, rule, _) in enumerate(rules.grammar(language).rules):
        cues = prefilter.TOOL_CUES if label == "address" else prefilter.CUES
        needs = [set(filter(str.isascii, need)) for need in rule.needs]
        assert any(need <= cues for need in needs), f"rule {number} needs a word among the cues"


@pytest.mark.parametrize("language", rules.LANGUAGES)
def test_every_stem_is_long_enough_to_be_looked_up(language):
    stems = [token for token in tokens(rules._source(language)) if token.endswith("*")]
    assert [stem for stem in stems if len(stem) <= prefilter.KEY] == []
