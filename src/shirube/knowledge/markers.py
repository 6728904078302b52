"""Which passage each marker of a conversation stands for.

Cited passages are stored with their message, and those that the search tool found are in its
result, so both are read back from the history. The rest were shown once, and their numbers are
simply never used again.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from shirube.citations import SEARCH_TOOL, Passage, citations_of
from shirube.history import mark
from shirube.messages import Message


class Markers:
    """One conversation's markers.

    Attributes:
        passages: By marker, as far as they are known.
        last: The highest number that has been given out.
        unmasked: The markers whose passages came straight from the index, and not from a message.
    """

    def __init__(self, last: int) -> None:
        self.passages: dict[str, Passage] = {}
        self.last = last
        self.unmasked: set[str] = set()
        self._by_passage: dict[Passage, str] = {}

    def give(self, passage: Passage) -> str:
        """The passage's marker, which is a new one unless it is known."""
        if passage not in self._by_passage:
            self._note(f"[{self.last + 1}]", passage)
            self.unmasked.add(self._by_passage[passage])
        return self._by_passage[passage]

    def read(self, messages: Iterable[Message]) -> None:
        """Take in the passages that these messages hold, unless they have been taken back."""
        for message in messages:
            self.last = max(self.last, mark(message, "markers") or 0)
            if mark(message, "rewound"):
                continue
            if message.role == "tool" and message.name == SEARCH_TOOL:
                for marker, passage in _from_result(message.text):
                    self._note(marker, passage)
            elif mark(message, "citations"):
                for citation in citations_of(message):
                    if citation.passage:
                        self._note(citation.marker, citation.passage)

    def was_given(self, marker: str) -> bool:
        """Whether it has stood for a passage, known or not."""
        return int(marker[1:-1]) <= self.last

    def _note(self, marker: str, passage: Passage) -> None:
        self.passages.setdefault(marker, passage)
        self._by_passage.setdefault(passage, marker)
        self.last = max(self.last, int(marker[1:-1]))


def as_result(marker: str, passage: Passage) -> dict[str, Any]:
    """A passage as the search tool returns it."""
    fields = {name: value for name, value in asdict(passage).items() if value and name != "score"}
    return {"marker": marker, **fields}


def _from_result(text: str) -> list[tuple[str, Passage]]:
    listed = re.search(r"^\[\{.*\}\]$", text, re.MULTILINE)  # An untrusted result is fenced.
    try:
        found = json.loads(listed[0]) if listed else []
        pairs = [(each.pop("marker"), Passage(**each)) for each in found]
        return [pair for pair in pairs if re.fullmatch(r"\[[0-9]{1,9}\]", pair[0])]
    except (ValueError, TypeError, KeyError, AttributeError):  # A guardrail has rewritten it.
        return []
