"""Dates as search tags, so that "what did I say in May?" is an index look-up.

A tag begins with `#`, which no term does. All days are UTC days.
"""

import re
from datetime import date, timedelta

# People tell of a day's events for about a week afterwards.
_TOLD_WITHIN = timedelta(days=7)
_MOST_DATES = 3
_LEAP_YEAR = 2000

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_WRITTEN = (
    r"\b(?:(?P<lead>in|of|during|since|last|this|early|late|mid)[ -])?"
    rf"(?:(?P<before>\d\d?)(?:st|nd|rd|th)? (?:of )?)?(?P<month>{_MONTH})\b\.?"
    r"(?: (?P<after>\d\d?)(?:st|nd|rd|th)?\b)?(?:,? ?(?P<year>[12]\d{3})\b)?"
)
_NUMERIC = r"(?<!\d)([12]\d{3})[-/年년] ?(\d\d?)(?:[-/月월] ?(\d\d?)|[月월])(?!\d)"
_DAYS_AGO = {"yesterday": (1, 1), "last week": (13, 1), "last month": (61, 1)}


def day_tags(day: date) -> tuple[str, str]:
    """The tags of something said on this day: with its year, and without."""
    return f"#{day.isoformat()}", f"#{day.isoformat()[5:]}"


def query_tags(query: str, today: date) -> list[str]:
    """The tags of the days that a query names, and of the week after each."""
    query = query.lower()
    named = [(int(y), int(m), int(d or 0)) for y, m, d in re.findall(_NUMERIC, query)]
    for found in re.finditer(_WRITTEN, query):
        day, year = found["before"] or found["after"], found["year"]
        if day or year or found["lead"]:  # Alone, "may" is a verb and "April" a name.
            named.append((int(year or 0), _MONTHS.index(found["month"][:3]) + 1, int(day or 0)))
    tags = [tag for parts in named[:_MOST_DATES] for tag in _tags_of(*parts)]
    if not named:
        for phrase, (earliest, latest) in _DAYS_AGO.items():
            if phrase in query:
                days = _days(today - timedelta(earliest), today - timedelta(latest))
                tags += (day_tags(day)[0] for day in days)
    return [*dict.fromkeys(tags)]


def _tags_of(year: int, month: int, day: int) -> list[str]:
    """A year or a day of 0 is one that was not given."""
    try:
        first = date(year or _LEAP_YEAR, month, day or 1)
    except ValueError:
        return []
    last = first if day else (first + timedelta(31)).replace(day=1) - timedelta(1)
    return [day_tags(each)[0 if year else 1] for each in _days(first, last + _TOLD_WITHIN)]


def _days(first: date, last: date) -> list[date]:
    return [first + timedelta(number) for number in range((last - first).days + 1)]
