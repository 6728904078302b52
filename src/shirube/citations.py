"""Passages of knowledge, and an answer's references to them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from shirube.messages import Message

SEARCH_TOOL = "search_knowledge"


@dataclass(frozen=True, slots=True)
class Passage:
    """A part of a document.

    Attributes:
        text: What it says, as Markdown.
        source: The file's path within its folder, or the name given to `add`.
        title: The document's title.
        heading: The headings above it, joined by ` > `.
        page: Its page in a PDF, counting from 1.
        url: The document's public address.
        score: How well it fits the query. Scores compare only within one search.
        restricted: Whether the document has an audience.
    """

    text: str
    source: str
    title: str = ""
    heading: str | None = None
    page: int | None = None
    url: str | None = None
    score: float = field(default=0.0, compare=False)
    restricted: bool = False

    def _with_texts(self, change: Callable[[str], str]) -> Self:
        names = ("text", "source", "title", "heading", "url")
        texts: dict[str, Any] = {name: change(it) for name in names if (it := getattr(self, name))}
        return replace(self, **texts)


@dataclass(frozen=True, slots=True)
class Citation:
    """A marker in an answer, and the passage that it stands for.

    Attributes:
        marker: Such as `"[1]"`. It means the same passage throughout a conversation.
        passage: `None` if the model made the marker up.
        problems: The numbers, links and quotations of the citing sentences that neither their
            passages nor the conversation hold. That there are none does not make a claim true.
    """

    marker: str
    passage: Passage | None
    problems: list[str] = field(default_factory=list, hash=False)

    def to_dict(self) -> dict[str, Any]:
        """The citation as JSON values, with all of its passage."""
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The reverse of `to_dict`."""
        passage = Passage(**data["passage"]) if data["passage"] else None
        return cls(data["marker"], passage, [*data["problems"]])

    def to_public(self) -> dict[str, Any]:
        """The citation as JSON values for a client. A restricted passage's text is `None`."""
        data = self.to_dict()
        if passage := data["passage"]:
            del passage["score"]
            if passage.pop("restricted"):
                passage["text"] = None
        return data

    def _with_texts(self, change: Callable[[str], str]) -> Self:
        passage = self.passage and self.passage._with_texts(change)
        return replace(self, passage=passage, problems=[*map(change, self.problems)])


def without_restricted(result: str) -> str:
    """A tool's result for a client. In one from `search_knowledge`, restricted text is `null`."""
    if not (result.startswith('[{"marker":') and '"restricted":true' in result):
        return result
    try:
        found = [it | {"text": None} if "restricted" in it else it for it in json.loads(result)]
    except (ValueError, TypeError):  # A guardrail has rewritten it.
        found = []
    return json.dumps(found, ensure_ascii=False)


def citations_of(message: Message) -> list[Citation]:
    """The citations that were stored with an assistant's message."""
    return [*map(Citation.from_dict, (message.extra or {}).get("citations", ()))]
