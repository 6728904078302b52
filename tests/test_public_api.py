"""Holds the first promise: a program written against a release keeps working.

Run `python -m tests.test_public_api` to add new names to the snapshot. It removes none.
"""

from pathlib import Path

from tests.support.surface import surface

SNAPSHOT = Path(__file__).with_name("public_api.txt")


def promised():
    return set(SNAPSHOT.read_text(encoding="utf-8").splitlines())


def test_nothing_promised_is_gone_or_changed():
    assert sorted(promised() - set(surface())) == []


def test_nothing_is_public_by_accident():
    assert sorted(set(surface()) - promised()) == []


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(sorted({*promised(), *surface()})) + "\n", encoding="utf-8")
