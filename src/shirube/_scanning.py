"""What every detector shares: spans, lazy patterns, and the view of a text that is scanned.

A view has its text's length, so a span of one is a span of the other.
"""

import re
from typing import Any, NamedTuple, cast

# Scripts that are written without spaces. No built-in match holds one of their characters.
UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uff00-\uffef"
# A token is a run of anything but these. Only numbers, IBANs and private keys span several.
BREAKS = rf'\s"{UNSPACED}'


class TextSpan(NamedTuple):
    """Where something was found: it is `text[start:end]`."""

    start: int
    end: int
    kind: str


class Kind(str):
    """A span's kind that also says which rule found it, for the developer's trace."""

    rule: str

    def __new__(cls, name: str, rule: str = "") -> "Kind":
        kind = super().__new__(cls, name)
        kind.rule = rule
        return kind


class _Lazy:
    def __init__(self, source: str, flags: int) -> None:
        self._arguments = source, flags

    def __getattr__(self, name: str) -> Any:
        found = self.__dict__[name] = getattr(re.compile(*self._arguments), name)
        return found


def lazy(source: str, flags: int = 0) -> re.Pattern[str]:
    """A pattern that is compiled on first use."""
    return cast(re.Pattern[str], _Lazy(source, flags))


_TYPESET = dict(
    zip(
        "＠＋－．（）\u00a0\u2007\u2009\u202f\u2010\u2011\u2012\u2013\u2212",
        "@+-.()    -----",
        strict=True,
    )
)
_TYPESET_OR_DIGIT = lazy(rf"[^\x00-\x7f](?<=[\d{''.join(_TYPESET)}])")
_LONG_VOWEL_AS_HYPHEN = lazy(r"(?<=\d)ー")
_ESCAPE = lazy(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])')
_ESCAPED_SPACE = lazy(r"\\[\\nrt]")
_BLANKS = {"\\\\": "\\\\", '\\"': "''", "\\n": "\n\n", "\\r": "\n\n"}


def view_of(text: str, in_json: bool = False) -> str:
    """`text` with all scripts' digits, spaces and dashes made plain, and JSON's escapes blank.

    In the view of JSON, every quotation mark opens or closes a string. Other text often quotes
    JSON or code, so a line break or tab that is written as an escape is blank there too.
    """
    if "\\" in text:
        text = (_ESCAPE if in_json else _ESCAPED_SPACE).sub(_blank, text)
    if not text.isascii():
        text = _TYPESET_OR_DIGIT.sub(
            lambda found: _TYPESET.get(found[0]) or str(int(found[0])), text
        )
        if "ー" in text:  # A Japanese keyboard gives this for the hyphen.
            text = _LONG_VOWEL_AS_HYPHEN.sub("-", text)
    return text


def _blank(escape: re.Match[str]) -> str:
    return _BLANKS.get(escape[0]) or " " * len(escape[0])


def plain_json(text: str) -> str:
    """The same JSON without needless escapes, behind which a value could hide."""
    return _ESCAPE.sub(_unescape, text) if "\\u" in text or "\\/" in text else text


def _unescape(escape: re.Match[str]) -> str:
    if escape[0][1] != "u":
        return "/" if escape[0] == "\\/" else escape[0]
    character = chr(int(escape[0][2:], 16))
    needed = character < " " or character in '"\\' or "\ud800" <= character <= "\udfff"
    return escape[0] if needed else character
