"""YAML as a tree that knows its lines and guesses no types.

YAML's own rules read `no` as false, `010` as eight and `12:30` as 750. Here a scalar is text
until the reader asks for more, and what YAML would silently lose is an error.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import yaml

from shirube.evals.matching import Spelled

MAX_DEPTH = 50
MAX_NODES = 1_000_000  # With aliases written out.

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,99})\.[0-9]+(?:e[+-][0-9]{1,3})?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_CUT_BY_COMMENT = re.compile(r"[ \t]+#[^\s#]")
_CURLY = re.compile("[“„‘].*[”“’]", re.DOTALL)
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u3000\ufeff]")
_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")
_QUOTE_IT = "Put straight quotes around text that holds a colon, a # or brackets"
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Unreadable(Exception):
    """A fault in a file, at a line that counts from 1."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@dataclass(frozen=True, slots=True)
class Node:
    """A scalar, a list or a mapping. `size` and `depth` count what aliases stand for."""

    content: "str | list[Node] | dict[str, Node]"
    line: int
    quoted: bool = False
    size: int = 1
    depth: int = 0

    @property
    def is_empty(self) -> bool:
        return self.content == "" and not self.quoted

    def fail(self, problem: str) -> NoReturn:
        raise Unreadable(self.line, problem)

    def text(self, what: str) -> str:
        if not isinstance(self.content, str):
            self.fail(f"{what} must be text. {_QUOTE_IT}.")
        return self.content

    def items(self) -> "list[Node]":
        """One item may stand for a list of one, and nothing for an empty list."""
        if isinstance(self.content, list):
            return self.content
        return [] if self.is_empty else [self]

    def fields(self, what: str) -> "dict[str, Node]":
        if self.is_empty:
            return {}
        if not isinstance(self.content, dict):
            self.fail(f"{what} must be lines of `name: value`, with a space after the colon.")
        return self.content

    def value(self) -> Any:
        """As JSON values. Only what JSON would take for a number or a boolean becomes one."""
        content = self.content
        if isinstance(content, list):
            return [each.value() for each in content]
        if isinstance(content, dict):
            return {key: each.value() for key, each in content.items()}
        if self.quoted:
            return content
        if _INTEGER.fullmatch(content):
            return int(content)
        if _DECIMAL.fullmatch(content) and math.isfinite(float(content)):
            return Spelled(content)
        return _WORDS.get(content.lower(), content)


def parse(text: str) -> list[Node]:
    """The documents of a file. Raises `Unreadable`."""
    lines = _LINE_BREAK.split(text)
    try:
        return _Builder(yaml.parse(text, _Loader), lines).documents()
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        if "simple key" in (error.context or ""):  # The parser notices only on the next line.
            mark = start
        line = min(mark.line if mark else 0, len(lines) - 1)
        since = (
            f" {error.context} from line {start.line + 1}" if start and start.line < line else ""
        )
        advice = "Indent with spaces, not tabs" if "\t" in lines[line] else None
        if _ODD_SPACE.search("".join(lines[max(0, line - 1) : line + 1])):
            advice = "There is a no-break or wide space on this line or the last. Use ordinary ones"
        advice = advice or f"Check the indentation. {_QUOTE_IT}"
        raise Unreadable(line + 1, f"{error.problem}{since}. {advice}.") from None
    except yaml.YAMLError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        raise Unreadable(line, "there is a control character here. Delete it.") from None


class _Builder:
    def __init__(self, events: Iterator[Any], lines: list[str]) -> None:
        self._events, self._lines = events, lines
        self._anchors: dict[str, Node] = {}
        self._count = 0

    def documents(self) -> list[Node]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        return [self._node(next(self._events), 0) for _ in starts]

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        known = (
            self._anchors.get(event.anchor or "") if isinstance(event, yaml.AliasEvent) else None
        )
        self._count += known.size if known else 1
        if depth + (known.depth if known else 0) > MAX_DEPTH:
            raise Unreadable(line, f"this is nested more than {MAX_DEPTH} deep.")
        if self._count > MAX_NODES:
            raise Unreadable(line, f"the file has more than {MAX_NODES:,} values. Split it.")
        if isinstance(event, yaml.AliasEvent):
            if known is None:
                raise Unreadable(line, f"no anchor is named {event.anchor}. Quote a leading *.")
            return known
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise Unreadable(line, "tags are not read. Put quotes around text that begins with !.")
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, line)
        else:
            node = self._collection(event, line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, line: int) -> Node:
        text, end = event.value, event.end_mark
        if event.style or event.tag:
            return Node(text, line, quoted=True)
        after = self._lines[end.line] if end.line < len(self._lines) else ""
        if _CUT_BY_COMMENT.match(after, end.column):
            raise Unreadable(
                end.line + 1,
                "YAML drops all that follows ` #`. Put quotes around the text or, for a comment, "
                "a space after the #.",
            )
        if _CURLY.fullmatch(text):
            raise Unreadable(line, 'these are curly quotes. Use straight ones: "…".')
        if _ODD_SPACE.match(text):
            raise Unreadable(line, "there is a no-break or wide space here. Use ordinary spaces.")
        return Node(text, line)

    def _collection(self, start: Any, line: int, depth: int) -> Node:
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append(self._node(event, depth + 1))
        size = 1 + sum(child.size for child in children)
        below = 1 + max((child.depth for child in children), default=0)
        if isinstance(start, yaml.SequenceStartEvent):
            return Node(children, line, size=size, depth=below)
        fields: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            name = key.text("A name before a colon")
            if name == "<<" and not key.quoted:
                for other in value.items():
                    merged = other.fields("What << merges") | merged
                continue
            if name in fields:
                key.fail(f"`{name}` is given twice. In a list, begin each item with `- `.")
            if start.flow_style and value.is_empty:
                key.fail(
                    f"`{name}` has no value. Within braces, put a space after each colon, and "
                    "quotes around text that holds a comma."
                )
            fields[name] = value
        return Node(merged | fields, line, size=size, depth=below)
