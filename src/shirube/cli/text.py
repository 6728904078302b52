"""Values as text that is safe to print: nothing here can hold a terminal's control sequence."""

import json
import re
import shlex
from datetime import datetime

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Within a line of ours, a change of direction would also reorder the fields that follow.
_DIRECTIONS = re.compile(r"[\u202a-\u202e\u2066-\u2069]")
_BEYOND_ASCII = re.compile(r"[^\n -~]")


def escaped(text: str) -> str:
    """`text` with its lines and tabs, and any other control character spelt out, as `\\x1b`."""
    return _CONTROLS.sub(_spell, text.replace("\r", ""))


def line(text: object, most: int | None = None) -> str:
    """`text` on one line, cut to `most` characters."""
    flat = " ".join(str(text).split())
    if most and len(flat) > most:
        flat = flat[: most - 1] + "…"
    return _DIRECTIONS.sub(_spell, escaped(flat))


def as_json(value: object, indent: int | None = None) -> str:
    """JSON that loses nothing and hides nothing: every invisible character is an escape."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return _BEYOND_ASCII.sub(lambda c: c[0] if c[0].isprintable() else json.dumps(c[0])[1:-1], text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float) -> str:
    """Enough places for a call that costs a thousandth of a cent."""
    return f"${cost:,.{2 if cost >= 1 or not cost else 4 if cost >= 0.001 else 6}f}"


def duration(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 999.5 else f"{milliseconds / 1000:,.1f} s"


def moment(seconds: float) -> str:
    """A time since the epoch, in the local zone."""
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def fields(*parts: object) -> str:
    """Those of `parts` that are not empty, on one line."""
    return " · ".join(line(part) for part in parts if part)


def command(*words: str, **options: str | None) -> str:
    """A `shirube` command that can be pasted into a shell."""
    flags = (word for name, value in options.items() if value for word in (f"--{name}", value))
    return shlex.join(["shirube", *words, *flags])


def _spell(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
