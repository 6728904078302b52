import pytest
from hypothesis import given
from hypothesis import strategies as st

from shirube.graph.rules import extract, sentences
from tests.graph.statements import RELATIONS, labelled, score, split


def stated(text):
    return {f"{f.relation} {f.object}" for f in extract(text) if not f.ended and not f.subject}


@pytest.mark.parametrize("batch", ["statements-blind.txt", "statements-tuned.txt"])
def test_a_later_batch_reaches_60_recall_at_85_precision(batch):
    result = score(labelled(batch))
    assert result.recall >= 0.6 and result.precision >= 0.85


def test_the_set_aside_third_reaches_60_recall_at_85_precision():
    tuning, aside = split()
    result = score(aside)
    assert len(aside) >= 100 and len(tuning) == 2 * len(aside)
    assert result.recall >= 0.6 and result.precision >= 0.85


def test_the_statements_cover_every_relation():
    labels = {label.split()[0] for _, row in split()[0] for label in row.split(";") if label}
    assert labels == RELATIONS


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        (
            "I'm Ada. I work on Project Shirube using TypeScript.",
            {"NAMED Ada", "WORKS_ON Shirube", "USES TypeScript"},
        ),
        ("I’m a nurse living in New York", {"WORKS_AS nurse", "LIVES_IN New York"}),
        ("i m vegan and i don t like olives .", {"FOLLOWS_DIET vegan", "DISLIKES olives"}),
        ("i do n't have a dog , i 've got 2 cats , 1 fish", {"HAS_PET cats", "HAS_PET fish"}),
        ("I have a dog named Rex and a cat", {"HAS_PET dog", "HAS_PET cat"}),
        ("i live in a small town in ohio", {"LIVES_IN ohio"}),
        ("I use C++, C# and Node.js", {"USES C++", "USES C#", "USES Node.js"}),
        ("If it helps, I live in St. Louis", {"LIVES_IN St. Louis"}),
        ("As I said, I'm allergic to peanuts", {"ALLERGIC_TO peanuts"}),
        ('I love "Dune"', {"PREFERS Dune"}),
        (
            "I love Game of Thrones and Wheel of the Year",
            {"PREFERS Game of Thrones", "PREFERS Wheel of the Year"},
        ),
        ("I love the mountains", {"PREFERS mountains"}),
        ("I love eating out", {"PREFERS eating out"}),
        ("our api runs on AWS", {"USES AWS"}),
        ("i have a piano sitting in the hall", {"OWNS piano"}),
        ("spiders freak me out", {"DISLIKES spiders"}),
        ("Good morning, this is Femi", {"NAMED Femi"}),
        ("I maintain a parser and nobody helps", {"WORKS_ON parser"}),
        ("My sister lives in Paris and works at Dior", {"HAS_FAMILY sister"}),
        ("I have a brother living in Ohio", {"HAS_FAMILY brother"}),
        ("I like tea and my boss likes coffee", {"PREFERS tea"}),
        ("I use [EMAIL_kdHmacqbfrne] for work", {"USES [EMAIL_kdHmacqbfrne]"}),
        ("I love sci-fi movies.I live in Oslo", {"PREFERS sci-fi movies", "LIVES_IN Oslo"}),
    ],
)
def test_reads_how_people_talk(text, facts):
    assert stated(text) == facts


@pytest.mark.parametrize(
    "text",
    [
        "I live in Paris?",
        "I'm not living in Paris",
        "I no longer live in Paris",
        "I am no longer working at Acme",
        "I want to move to Spain and live in Madrid",
        "Bob thinks I work at Acme",
        "Translate this: I have a dog",
        "> I live in Paris\nwho wrote that",
        "```\n# I use tabs\n```",
        "Use Python for this",
        "I work out at the gym",
        "I work long hours for a living",
        "I have chicken for dinner",
        "I have a dog allergy",
        "I'm Canadian",
        "I lived in Paris years ago",
        "My dog died",
        "Living in Paris would be nice",
        "I don't dislike jazz",
        "I don't drink beer",
        "Neither Bob nor I like golf",
        "No way I work at Acme",
        "Write a poem where I live in Rome",
        "I will buy a bigger place when I have a dog",
        "I love watching them",
        "I love the lighting here",
        "I'm a huge fan of it",
        "I got into a fight",
        "I joined a book club",
        "I am on the edge",
        "I use my judgement",
        "I live in hope of rain",
        "We have a visitor, this is Femi",
        "Er arbeitet im Garten.",
    ],
)
def test_what_is_not_asserted_of_the_speaker_is_no_fact(text):
    assert stated(text) == set()


WORDS = "i my am a not and , love work at on in from to moved named dog is favorite ? ' \" project"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=30).map(" ".join) | st.text())
def test_any_text_gives_findings_with_names(text):
    assert all(finding.object for finding in extract(text))


@pytest.mark.parametrize("unit", ["i love a, ", "my ", "i am really ", "and work at ", '" '])
def test_the_words_looked_at_grow_in_step_with_the_text(unit, monkeypatch):
    ahead, looked = sentences.Sentence.ahead, []
    monkeypatch.setattr(
        sentences.Sentence, "ahead", lambda *args: looked.append(text := ahead(*args)) or text
    )
    costs = []
    for repeats in (100, 400):
        looked.clear()
        extract(unit * repeats)
        costs.append(sum(map(len, looked)))
    assert costs[1] <= 5 * costs[0]
