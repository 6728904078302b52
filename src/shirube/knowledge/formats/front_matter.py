"""The title, address and audience at the top of a file.

Front matter that cannot be read is refused, never passed over: it may restrict who sees the file.
"""

import re
import tomllib
from dataclasses import replace
from typing import Any

import yaml

from shirube.knowledge.formats.blocks import Content, Unreadable, one_line

MAX_CHARS = 20_000

_OPENING = re.compile(r"\s*(-{3,}|\+{3})[ \t]*\n")
_CLOSING = re.compile(r"^[ \t]*(?:-{3,}|\+{3}|\.{3})[ \t]*$", re.MULTILINE)
_FIELD = re.compile(r"^[ \t]*(?:audiences?|title|url)[ \t]*[:=：]", re.MULTILINE | re.IGNORECASE)


def split_front_matter(text: str) -> tuple[Content, str]:
    """What the front matter says, with no blocks, and the text after it."""
    nothing = Content([])
    if not (opening := _OPENING.match(text)):
        return nothing, text
    start = opening.end()
    closing = _CLOSING.search(text, start)
    source = text[start : closing.start() if closing else None]
    try:
        if not closing or len(source) > MAX_CHARS:
            raise Unreadable(
                f"Its front matter has no closing {opening[1]} within {MAX_CHARS:,} characters."
            )
        fields = _parse(source, opening[1], first_line=text.count("\n", 0, start) + 1)
    except Unreadable:
        if _FIELD.search(source):
            raise
        return nothing, text  # The file merely begins with a horizontal rule.
    said = replace(
        nothing,
        title=_text(fields, "title"),
        url=_text(fields, "url"),
        audience=_audience([value for name, value in fields if name in ("audience", "audiences")]),
    )
    return said, text[closing.end() :]


def _parse(source: str, fence: str, first_line: int) -> list[tuple[str, Any]]:
    try:
        # The base loader reads every value as text, so that `audience: no` is not a boolean.
        data = tomllib.loads(source) if fence == "+++" else yaml.load(source, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {first_line + mark.line}" if mark else ""
        raise Unreadable(
            f"Its front matter cannot be read{where}: {getattr(error, 'problem', error)}. "
            "Indent with spaces, and put quotes around a value that holds a colon."
        ) from None
    if not isinstance(data, dict):
        raise Unreadable("Its front matter must be lines of `name: value`, with the space.")
    return [(name.lower(), value) for name, value in data.items()]


def _text(fields: list[tuple[str, Any]], name: str) -> str | None:
    value = dict(fields).get(name)
    return one_line(value) or None if isinstance(value, str) else None


def _audience(values: list[Any]) -> tuple[str, ...]:
    names: list[str] = []
    for value in values:
        listed = value.split(",") if isinstance(value, str) else value
        if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
            raise Unreadable("The audience in its front matter must be a name or a list of names.")
        names += (name.strip() for name in listed)
    return tuple(sorted(set(names) - {""}))
