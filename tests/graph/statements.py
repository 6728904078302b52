"""The labelled statements, their split, and how the rules extractor is scored on them."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from shirube.graph.rules import extract

RELATIONS = {
    *("WORKS_ON", "USES", "PREFERS", "WORKS_AT", "LIVES_IN", "STUDIES_AT", "DISLIKES", "OWNS"),
    *("HAS_PET", "HAS_FAMILY", "FOLLOWS_DIET", "NAMED"),
}


class Score(NamedTuple):
    recall: float
    precision: float
    labels: int
    mistakes: list[str]


def labelled(name):
    """The rows of a file in this folder, each a text and its labels."""
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
    return [line.split(" |") for line in lines if not line.startswith("#")]


def split():
    """The statements to tune on, and the third set aside: every third in order of SHA-256."""
    rows = labelled("statements.txt")
    rows.sort(key=lambda row: hashlib.sha256(row[0].encode()).digest())
    return [row for n, row in enumerate(rows) if n % 3], rows[::3]


def score(rows):
    """A finding is right if it has a label's relation and all its words, and at most two more."""
    right = total = found = 0
    mistakes = []
    for text, labels in rows:
        wanted = [label.split(maxsplit=1) for label in labels.split(";") if label.strip()]
        total += len(wanted)
        for item in extract(text):
            if item.ended or item.subject or item.relation not in RELATIONS:
                continue
            found += 1
            label = next((label for label in wanted if _fits(item, *label)), None)
            if label:
                wanted.remove(label)
                right += 1
            else:
                mistakes.append(f"wrong {item.relation} {item.object}: {text}")
        mistakes += [f"missed {' '.join(label)}: {text}" for label in wanted]
    return Score(right / total, right / found, total, mistakes)


def _fits(item, relation, name):
    words, wanted = (set(re.findall(r"\w+", text.lower())) for text in (item.object, name))
    return item.relation == relation and wanted <= words and len(words - wanted) <= 2
