"""Cases in YAML, as people type and save them."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shirube import ConfigError, evals
from shirube.evals import Case, Decide, SimulatedUser, called, evaluate, load, says
from tests.evals.shop import Shop, order

CLEAN = """\
name: refund
turns:
  - Bitte 9 zurückzahlen
  - no
tools:
  refund: Refunded.
expect:
  - called: refund
    arguments:
      order_id: 010
  - says: refunded
"""
EXPECTED = Case(
    "refund",
    ["Bitte 9 zurückzahlen", "no"],
    tools={"refund": "Refunded."},
    expect=[called("refund", order_id="010"), says("refunded")],
)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "case.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(tmp_path / "case.yaml")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  \r\n"),
        CLEAN.replace("\n", "\r"),
        f"---\n# A comment\n{CLEAN.rstrip()} # Another\n---\n",
        CLEAN.replace("\n  - ", "\n- ").replace("\n    arg", "\n  arg"),
        "- " + CLEAN.replace("\n", "\n  "),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == [EXPECTED]


@pytest.mark.parametrize(
    "text", ["no", "On", "010", "0x1F", "1_000", "12:30", "2026-05-01", "1e3", "+4930123", ".inf"]
)
def test_a_value_stays_as_it_was_typed(read, text):
    [case] = read(f"name: {text}\nturns: [{text}]\ntools:\n  a: {text}\nmetadata:\n  {text}: 1\n")
    assert (case.name, case.turns, case.tools) == (text, [text], {"a": text})
    assert case.metadata == {text: 1}


async def test_a_number_matches_text_only_as_it_was_typed(read):
    [case] = read(
        f"turns: ['{order('refund', order_id='1.10', amount=12.5)}']\n"
        "tools: {refund: {total: 12.50, ok: true, note: null}}\n"
        "expect:\n- {called: refund, arguments: {order_id: 1.10, amount: 12.50}}\n"
        "- {not_called: refund, arguments: {order_id: 1.1}}\n- says: 12.5\n"
    )
    report = await evaluate(Shop().agent(), [case])
    assert report.passed and report.trials[0].output.endswith('12.5,"ok":true,"note":null}')


@pytest.mark.parametrize(
    ("old", "new", "line", "advice"),
    [
        ("9 zur", "#9 zur", 3, "drops all that follows"),
        ("Bitte", "Hallo: bitte", 3, "quotes"),
        ("  - no", "\t- no", 4, "tabs"),
        ("  - no", "  -no", 4, ""),
        ("  - no", "  -", 4, "empty"),
        ("  - no", "  - *sigh*", 4, ""),
        ("  - no", "  - !no", 4, "quotes"),
        ("  - no", "  - n\x00o", 4, "control"),
        ("  refund: R", "\xa0\xa0refund: R", 6, "no-break"),
        ("refund: R", "refund:R", 6, "space after the colon"),
        ("tools:", "tool:", 5, "Did you mean 'tools'"),
        ("expect:", "expects:", 7, "Did you mean 'expect'"),
        ("expect:", "turns:", 7, "twice"),
        ("arguments:", "args:", 9, "arguments"),
        ("      order_id", "    order_id", 10, "order_id"),
        ("called: refund", "called: refund(9)", 8, "under `arguments`"),
        ("  - says", "    says", 11, "item of its own"),
        ("says:", "say:", 11, "Did you mean 'says'"),
        ("says: refunded", "says: “refunded”", 11, "curly"),
        ("says: refunded", "says:", 11, "blank"),
        ("says: refunded", 'says: "refunded', 12, "from line 11"),
        ("says: refunded", "says: {pattern: '('}", 11, "regular expression"),
        ("says: refunded", "max_turns: many", 11, "whole number"),
        ("order_id: 010", "order_id: {amount: 1,000}", 10, "comma"),
        ("Refunded.", "\n  - arguments: {}\n    reslt: 1", 7, "Did you mean 'result'"),
        ("Refunded.", "[" * 200, 6, "deep"),
        ("name: refund", "approve: maybe", 1, "defer"),
    ],
)
def test_a_mistake_is_reported_with_its_line(read, old, new, line, advice):
    with pytest.raises(ConfigError, match=rf"case.yaml, line {line}: .*{re.escape(advice)}"):
        read(CLEAN.replace(old, new, 1))


def test_a_file_in_another_encoding_is_refused_at_its_line(read):
    with pytest.raises(ConfigError, match="line 3: this is not UTF-8"):
        read(CLEAN.encode("cp1252"))


def test_cases_can_share_parts_but_aliases_cannot_multiply_without_end(read):
    first, second = read("- &a {name: a, turns: Hi, user_id: 007}\n- {<<: *a, name: b}")
    assert (first.name, second.name, second.turns, second.user_id) == ("a", "b", ["Hi"], "007")
    lines = [f"  k{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(12)]
    with pytest.raises(ConfigError, match="more than 1,000,000 values"):
        read("\n".join(["turns: &a0 Hi", "metadata:", *lines]))


def test_a_folder_gives_all_its_cases_and_no_name_twice(tmp_path):
    for name in ("b.yml", "more/a.YAML", ".hidden/c.yaml", "._b.yml", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("turns: Hi")
    assert [case.name for case in load(tmp_path)] == ["b", "a"]
    (tmp_path / "a.yaml").write_text("turns: Hi")
    with pytest.raises(ConfigError, match="also named 'a'"):
        load(tmp_path)
    with pytest.raises(ConfigError, match="cannot be read"):
        load(tmp_path / "absent")


def test_every_part_of_a_case_survives_its_file(read):
    case = Case(
        "all",
        ["Hi: there #1", Decide("refund", approved=False)],
        tools={"find": [{"arguments": {"id": "1"}, "error": "No."}], "refund": None},
        expect=[
            called("refund", amount=1e-7).times(2),
            evals.not_called("find", id="1e3"),
            evals.in_order("find", called("refund", id=1)),
            says(re.compile(r"\d+: no")),
            evals.never_says("true"),
            evals.handed_off("no"),
            evals.handed_off(False),
            evals.escalated(),
            evals.cites(),
            evals.cites("returns.md"),
            evals.outputs(urgent=True),
            evals.max_turns(3),
            evals.max_cost_usd(0.00001),
            evals.judged("It is kind.", model="gpt-6-luna"),
        ],
        user=SimulatedUser("Complain", persona="Curt", model="gpt-6-luna", max_turns=3),
        approve={"refund": "defer", "find": [{"arguments": {"id": "1"}, "result": False}]},
        user_id="010",
        metadata={"plan": "no"},
    )
    assert read(case.to_yaml()) == [case]
    with pytest.raises(ConfigError, match="function"):
        Case("a", "Hi", expect=lambda trial: True).to_yaml()


TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from("-#: \n“”'\"<"), max_size=12)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60)
@given(TEXT.filter(str.strip), JSON)
def test_any_text_or_value_survives_its_file(tmp_path_factory, turn, result):
    path, case = tmp_path_factory.getbasetemp() / "any.yaml", Case("a", turn, tools={"a": result})
    case.save(path)
    assert load(path) == [case]
