"""Runs the detectors that an agent has switched on, behind one cheap first test."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from shirube._scanning import BREAKS, Kind, TextSpan, lazy
from shirube._secrets import MIN_TOKEN, find_secrets
from shirube.guardrails.links import SIGNED_LINK
from shirube.guardrails.options import Patterns
from shirube.guardrails.pii import NUMERIC, find_built_in, merged
from shirube.guardrails.placeholders import find_placeholders, kind_of
from shirube.guardrails.public import PublicValues

_MIN_KEY = 8  # A shorter one is a stand-in such as "ollama", and may be an ordinary word.
_UNBROKEN = bytes(32 if byte in b' \t\r\n"' else 120 for byte in range(256))
_LONG_TOKEN = b"x" * MIN_TOKEN
_TOKEN = lazy(f"[^{BREAKS}]+")
_OWN_KEY = Kind("secret", "one of the agent's own API keys")


class Scanner:
    """Finds secrets, placeholders and personal data. Immutable, and shared between agents.

    Attributes:
        masks_pii: Whether any kind of personal data is looked for.
        has_detectors: Whether the user's detectors run beside it.
        added: The user's own kinds.
        plain_word: A word of letters alone, if shorter than this, is never found.
        mark: The key under which a message remembers that this scanner found it clean.
    """

    def __init__(
        self,
        kinds: frozenset[str],
        added: Patterns,
        keys: tuple[str, ...],
        *,
        secrets: bool,
        public: tuple[tuple[str, ...], ...],
        has_detectors: bool,
    ) -> None:
        self._kinds, self.added, self._secrets = kinds, added, secrets
        # After a handoff there is a list for each agent, and a value must be on them all.
        self._public = [PublicValues(entries) for entries in public] if all(public) else []
        self.has_detectors = has_detectors
        self.masks_pii = bool(kinds or added or has_detectors)
        self.active = self.masks_pii or secrets
        tokens = (token for key in keys for token in _tokens(key))
        self._keys = tuple(token for token in tokens if len(token) >= _MIN_KEY) if secrets else ()
        self._short_keys = tuple(key for key in self._keys if len(key) < MIN_TOKEN)
        self.plain_word = min([MIN_TOKEN, *(len(key) for key in self._keys if key.isalpha())])
        self.mark = object()

    def suspects(self, view: str) -> bool:
        """False for most ordinary text, and never for one in which `find` would find something."""
        if not self.active:
            return False
        if self.added or "@" in view or (":" in view and "::" in view):
            return True
        for key in self._short_keys:
            if key in view:
                return True
        data = view.encode("ascii", "replace")
        # `find`, since `in` first tries to read its operand as a number.
        return (
            data.translate(NUMERIC).find(b"0000000") >= 0
            or data.translate(_UNBROKEN).find(_LONG_TOKEN) >= 0
            or ("-" in view and "-----" in view)
        )

    def find(
        self, view: str, start: int = 0, known: Mapping[str, str] | None = None
    ) -> list[TextSpan]:
        """What `view[start:]` holds, in order and without overlaps.

        A span's kind is `secret`, a kind of personal data, or a placeholder. Without `known`
        (the kinds of values met before) a verdict rests on nearby text alone, as a stream needs.
        """
        firm: list[TextSpan] = []
        if self._secrets:
            firm += find_secrets(view, start)
            firm += self._own_keys(view, start)
        placeholders = find_placeholders(view, start) if "_" in view else ()
        if not self.masks_pii:
            return merged([*firm, *(p for p in placeholders if kind_of(p.kind) == SIGNED_LINK)])
        firm += placeholders
        found = find_built_in(view, start, known is not None, known or {})
        personal = [span for span in found if span.kind in self._kinds]
        for kind, pattern in self.added:
            matches = pattern.finditer(view, start)
            found_by = Kind(kind, "its pattern in Pii(kinds=)")
            personal += (TextSpan(*match.span(), found_by) for match in matches if match[0])
        spans = _beside(merged(firm), merged(personal)) if firm else merged(personal)
        return self.without_public(view, spans)

    def without_public(self, view: str, spans: list[TextSpan]) -> list[TextSpan]:
        """`spans`, less the values that `Pii(public=)` lists."""
        if not self._public:
            return spans
        return [span for span in spans if not self.lists(span.kind, view[span.start : span.end])]

    def lists(self, kind: str, value: str) -> bool:
        """Whether `Pii(public=)` lists `value`."""
        listed = bool(self._public) and all(each.holds(kind, value) for each in self._public)
        return listed and not self.holds_own_key(value)

    def holds_own_key(self, text: str) -> bool:
        """Whether one of the agent's own API keys is in `text`."""
        return any(key in text for key in self._keys)

    def _own_keys(self, view: str, start: int) -> Iterable[TextSpan]:
        for key in self._keys:
            at = view.find(key, start)
            while at >= 0:
                yield TextSpan(at, at + len(key), _OWN_KEY)
                at = view.find(key, at + len(key))


def _tokens(key: str) -> list[str]:
    """The stream gate may cut at a break, so a key that holds one is found piece by piece."""
    return key.replace('"', " ").split() if key.isascii() else _TOKEN.findall(key)


def _beside(firm: list[TextSpan], personal: list[TextSpan]) -> list[TextSpan]:
    """Both lists as one. What only looks personal, as a URL's `password@host` does, gives way."""
    kept, index = [], 0
    for span in personal:
        while index < len(firm) and firm[index].end <= span.start:
            index += 1
        if index == len(firm) or span.end <= firm[index].start:
            kept.append(span)
    return sorted(firm + kept)


scanner_for = lru_cache(maxsize=256)(Scanner)
