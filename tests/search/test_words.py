import pytest
from hypothesis import given
from hypothesis import strategies as st

from shirube.search import terms


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Movies", "movie"),
        ("I bought the children shoes", "buying a child a shoe"),
        ("Café Zürich", "cafe\u0301 ZURICH"),
        ("Straße", "STRASSE"),
        ("ｐｙｔｈｏｎ３", "python3"),
        ("ｺｰﾋｰ", "コーヒー"),
        ("I won’t go", "I won't go"),
        ("Ada’s laptop", "Ada's laptop"),
    ],
)
def test_forms_of_the_same_words_have_the_same_terms(one, other):
    assert terms(one) == terms(other) != []


def test_terms_do_not_change_because_stores_keep_them():
    text = "She's running 2 OS updates on my_laptop in 東京都, и кофе, हिन्दी भाषा"
    assert terms(text) == [
        *("run", "2", "os", "updat", "laptop"),
        *("東", "京", "都", "東京", "京都"),
        *("и", "кофе", "हिन्दी", "भाषा"),
    ]


def test_a_change_of_script_ends_a_word():
    assert "python" in terms("我用Python写代码")


@given(st.text(st.characters(max_codepoint=127)))
def test_the_quick_path_for_ascii_agrees_with_the_general_one(text):
    assert terms(text) == terms(f"{text} —")


@given(st.text())
def test_no_term_is_empty_long_or_like_a_tag(text):
    assert all(0 < len(term) <= 40 and term[0] not in "#@" for term in terms(text + "x" * 50))
