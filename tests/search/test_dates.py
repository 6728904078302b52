from datetime import date

import pytest

from shirube.search.dates import day_tags, query_tags

TODAY = date(2026, 3, 10)


def finds(query, day):
    return not set(day_tags(day)).isdisjoint(query_tags(query, TODAY))


@pytest.mark.parametrize(
    "written",
    ["8 May 2023", "May 8th, 2023", "the 8th of may", "2023-05-08", "2023年5月8日", "in May"],
)
def test_a_named_date_finds_that_day_and_the_week_after(written):
    query = f"what did I do {written}?"
    assert finds(query, date(2023, 5, 8))
    assert finds(query, date(2023, 5, 15))
    assert not finds(query, date(2023, 4, 30))
    assert not finds(query, date(2023, 6, 8))


def test_a_named_year_excludes_other_years():
    assert finds("Dec 2022", date(2023, 1, 3))
    assert not finds("Dec 2022", date(2023, 12, 3))


def test_yesterday_is_counted_from_today():
    assert query_tags("what did I order yesterday?", TODAY) == ["#2026-03-09"]


@pytest.mark.parametrize(
    "query", ["May I have tea?", "ask April", "30 February 2023", "2023-13-45", "in marketing"]
)
def test_what_is_not_a_date_finds_nothing(query):
    assert query_tags(query, TODAY) == []
