"""A fixed set of answers, and the reading of a reply as one of them.

Only a reply's dressing is ever removed, never its words. So nothing that negates, hedges or names
a second choice can be taken for a decision.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import Any, Generic, Literal, TypeVar, Union, get_args, get_origin

from shirube.errors import ConfigError

T = TypeVar("T", bound=str | Enum)

_MOST_LAYERS = 16
_PAIRS = ("**", "__", "``", '""', "''", "“”", "‘’", "„“", "«»", "「」")
_STOPS = (".", "!", "。", "！")
_LABELS = ("value", "answer", "final answer", "response", "choice", "decision")
_LABEL = re.compile(r"(?i)(?:{0}):|\*\*(?:{0})(?::\*\*|\*\*:)".format("|".join(_LABELS)))
_FENCE = re.compile(r"```([\w+-]*)[ \t\r]*\n(.*)```", re.DOTALL)


class Choices(Generic[T]):
    """`texts` is what the model is offered, and `by_text` what the caller gets for each."""

    def __init__(self, given: object) -> None:
        self.by_text: dict[str, T] = {}
        self._by_fold: dict[str, list[str]] = {}
        for choice in _members(given):
            text = _text_of(choice)
            if text in self.by_text:
                raise ConfigError(f"The choice {text!r} is listed twice. Remove one.")
            self.by_text[text] = choice
            self._by_fold.setdefault(_fold(text), []).append(text)
        if not self.by_text:
            raise ConfigError("There are no choices. Give some, such as ['yes', 'no'].")
        self.texts = tuple(self.by_text)
        self.listed = json.dumps(self.texts, ensure_ascii=False)

    @property
    def schema(self) -> dict[str, Any]:
        """Vendors want an object at the root."""
        return {
            "type": "object",
            "properties": {"value": {"type": "string", "enum": list(self.texts)}},
            "required": ["value"],
            "additionalProperties": False,
        }

    def read(self, reply: str) -> str:
        """The choice that `reply` is or, if it is none, the reply out of any JSON wrapper."""
        return self.match(reply) or _from_json(reply.strip()) or reply

    def match(self, reply: str) -> str | None:
        """The text of the one choice that `reply` is, if it is one."""
        for text in self._undressed(reply):
            if text in self.by_text:
                return text
            if alike := self._by_fold.get(_fold(text)):
                return alike[0] if len(alike) == 1 else None
        return None

    def _undressed(self, text: str) -> Iterator[str]:
        """A layer at a time, because a choice such as `__init__` may itself look dressed."""
        for _ in range(_MOST_LAYERS):
            yield text
            if (inner := self._peel(text)) is None:
                return
            text = inner

    def _peel(self, text: str) -> str | None:
        if text != text.strip():
            return text.strip()
        if text.startswith("<think>"):
            return text.partition("</think>")[2]
        if fence := _FENCE.fullmatch(text):
            language, body = fence.groups()
            is_a_second_choice = _fold(language) in self._by_fold and not body.startswith("{")
            return f"{language}\n{body}" if is_a_second_choice else body
        if (value := _from_json(text)) is not None:
            return value
        if label := _LABEL.match(text):  # First: `**Answer:** **yes**` is not one bold phrase.
            return text[label.end() :]
        if len(text) > 2 and text[0] + text[-1] in _PAIRS:
            return text[1:-1]
        if text.endswith(_STOPS) and not text.endswith(".."):
            return text[:-1]
        return None


def _from_json(text: str) -> str | None:
    if not text.startswith("{"):
        return None
    try:
        fields = json.loads(text, object_pairs_hook=list)  # A dict would hide a repeated key.
    except (ValueError, RecursionError):
        return None
    match fields:
        case [(key, str(value))] if key in _LABELS:
            return value
    return None


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _members(given: object) -> list[Any]:
    if type(given).__name__ == "TypeAliasType":  # Made by the `type` statement.
        return _members(given.__value__)  # type: ignore[attr-defined]
    if get_origin(given) is Literal:
        return list(get_args(given))
    if get_origin(given) is Union:
        return [member for part in get_args(given) for member in _members(part)]
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
        return list(given)
    raise ConfigError(f"The choices are a list of strings, a Literal or an Enum, not {given!r}.")


def _text_of(choice: object) -> str:
    if isinstance(choice, Enum):
        choice = choice.value if isinstance(choice.value, str) else choice.name
    if not isinstance(choice, str) or not choice.strip():
        raise ConfigError(f"Each choice must be text that is not blank, not {choice!r}.")
    return choice
