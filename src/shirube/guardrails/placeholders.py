"""The names that stand in for personal data, such as `[EMAIL_kdhmscqbfrnt]`. No I/O.

A name is ten letters of a keyed hash of owner, kind and value, then two check letters. The check
tells a placeholder whose brackets or case a model has changed from an ordinary identifier. There
are no vowels, so no word is ever taken for one.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Iterator, Mapping

from shirube._scanning import TextSpan, lazy, view_of
from shirube.guardrails.options import KINDS
from shirube.store.records import Owner, VaultEntry

_LETTERS = "bcdfghjklmnpqrstvwxz"
_TAIL = lazy(r"_([A-Za-z]{12})(?![A-Za-z0-9])")
_KIND_BACKWARDS = lazy(r"\\{0,2}((?:[A-Za-z0-9]|_\\{0,2}){1,40})")
_OPENING = lazy(r"\\{0,2}\[\Z")
_CLOSING = lazy(r"\\{0,2}\]")
_WELL_FORMED = lazy(rf"(\[(?:{'|'.join(KINDS).upper()})_[a-z]{{12}}\])")
PLACEHOLDER = lazy(r"\[[A-Z][A-Z0-9_]{0,23}_[a-z]{12}\]")


class UnknownPlaceholder(Exception):
    """A placeholder that this run has no value for: made up, mistyped, or someone else's."""

    def __init__(self, placeholder: str) -> None:
        super().__init__(f"{placeholder} does not stand for any known value.")
        self.placeholder = placeholder


class Placeholders:
    """One run's view of its owner's vault.

    Attributes:
        entries: Every placeholder that this run can resolve.
        wanted: Placeholders to look up in the vault, and then pass to `learn`.
        kinds: The kind of each value in `entries`.
        public_kinds: The kind of each value that has been allowed as the company's own.
        public_texts: The company's own texts that this run has met, kept only for detectors.
        deferred: Placeholders of the history whose values are fetched only if they are needed.
        anonymous: Whether the owner is the one that all runs with no user or session share.
    """

    def __init__(self, key: bytes, owner: Owner) -> None:
        self._key, self._owner = key, owner
        self.anonymous = owner.user_id is None and owner.session_id is None
        self.entries: dict[str, VaultEntry] = {}
        self.kinds: dict[str, str] = {}
        self.wanted: set[str] = set()
        self.public_kinds: dict[str, str] = {}
        self.public_texts: set[str] = set()
        self.deferred: list[str] = []
        self._public: set[str] = set()  # These three hold spellings.
        self._personal: set[str] = set()
        self._own: set[str] = set()
        self._asked: set[str] = set()
        self._claimed: set[str] = set()
        self._unsaved: dict[str, VaultEntry] = {}

    def make(self, kind: str, value: str, own: bool) -> str:
        """The placeholder for `value`. The user's own value stays so, however it is spelt."""
        placeholder = self._name(kind, value)
        known = self.entries.get(placeholder)
        own = own or _spelling(kind, value) in self._own
        if known is None or (own and not known.own):
            self._unsaved[placeholder] = self._keep(placeholder, VaultEntry(value, own))
        if not own and placeholder not in self._asked:
            self.wanted.add(placeholder)  # The user may have supplied it in an earlier run.
        return placeholder

    def allow(self, kind: str, value: str) -> None:
        """Make `value` public, unless the next look-up finds it in the vault."""
        self._public.add(_spelling(kind, value))
        self.public_kinds[value] = kind
        if kind != "secret":
            self.want(self._name(kind, value))

    def is_public(self, kind: str, value: str) -> bool:
        """Whether `value` is the company's own. One that is in the vault stays personal."""
        if not self._public:
            return False
        spelling = _spelling(kind, value)
        return spelling in self._public and spelling not in self._personal

    @property
    def has_public(self) -> bool:
        """Whether any value has been made public."""
        return bool(self._public)

    def digest(self, text: str) -> str:
        """Ten letters that nobody can work out from `text` without the key."""
        message = json.dumps([*self._owner, text]).encode()
        hashed = hashlib.blake2b(message, key=hashlib.blake2b(self._key).digest(), digest_size=16)
        return _letters(int.from_bytes(hashed.digest()), 10)

    def want(self, placeholder: str, claimed: bool = False) -> None:
        """Note a placeholder that was met in text: if `claimed`, made from this user's prompt."""
        if claimed:
            self._claimed.add(placeholder)
        if placeholder not in self.entries and placeholder not in self._asked:
            self.wanted.add(placeholder)

    def want_deferred(self, *, but_emails: bool = False, latest: int | None = None) -> None:
        """Want the deferred placeholders after all, or only the `latest` few."""
        first = 0 if latest is None else max(0, len(self.deferred) - latest)
        taken, self.deferred[first:] = self.deferred[first:], []
        for placeholder in taken:
            if but_emails and placeholder.startswith("[EMAIL_"):
                self.deferred.append(placeholder)
            else:
                self.want(placeholder)

    def learn(self, found: Mapping[str, VaultEntry]) -> None:
        """Take in what the vault holds for `wanted`."""
        self._asked |= self.wanted
        self.wanted = set()
        for placeholder, (value, own) in found.items():
            if self.anonymous and placeholder not in self._claimed:
                own = False  # It may be a stranger who supplied it.
            known = self.entries.get(placeholder)
            if known is None or (own and not known.own):
                self._keep(placeholder, VaultEntry(value, own))
                self._unsaved.pop(placeholder, None)

    def take_unsaved(self) -> dict[str, VaultEntry]:
        """The entries that are new, or newly the user's own, since the last call."""
        unsaved, self._unsaved = self._unsaved, {}
        return unsaved

    def restore(self, text: str, *, in_json: bool = False) -> str:
        """`text` with real values. Raises `UnknownPlaceholder` if one cannot be resolved."""
        if "_" not in text:
            return text
        for exact in PLACEHOLDER.finditer(text) if self.entries else ():
            if exact[0] not in self.entries and kind_of(exact[0]) in self.kinds.values():
                raise UnknownPlaceholder(exact[0])  # A mistyped one, perhaps of an added kind.
        pieces: list[str] = []
        done = 0
        for start, end, placeholder in find_placeholders(view_of(text, in_json)):
            if placeholder not in self.entries:
                raise UnknownPlaceholder(placeholder)
            value = self.entries[placeholder].value
            pieces += text[done:start], escaped(value) if in_json else value
            done = end
        return "".join(pieces) + text[done:]

    def restore_own(self, masked: str) -> str:
        """`masked` as the user typed it: with their own values, and nobody else's."""
        pieces: list[str] = []
        done = 0
        for start, end, placeholder in find_placeholders(masked):
            entry = self.entries.get(placeholder)
            if entry and entry.own:
                pieces += masked[done:start], entry.value
                done = end
        return "".join(pieces) + masked[done:]

    def _name(self, kind: str, value: str) -> str:
        body = self.digest(f"{kind}:{value}")
        return f"[{kind.upper()}_{body}{_check(kind, body)}]"

    def _keep(self, placeholder: str, entry: VaultEntry) -> VaultEntry:
        self.entries[placeholder] = entry
        kind = self.kinds[entry.value] = kind_of(placeholder)
        self._personal.add(spelling := _spelling(kind, entry.value))
        if entry.own:
            self._own.add(spelling)
        return entry


def placeholders_in(text: str) -> Iterator[str]:
    """The placeholders in a text that may or may not be JSON."""
    return (span.kind for span in find_placeholders(view_of(text, in_json=True)))


def split_off_placeholders(text: str) -> tuple[str, list[str]]:
    """`text` without its well-formed placeholders, and those. Far quicker than finding each."""
    pieces = _WELL_FORMED.split(text)
    return "_".join(pieces[::2]), pieces[1::2]


def find_placeholders(text: str, start: int = 0) -> Iterator[TextSpan]:
    """The placeholders in `text[start:]`. A span's `kind` is the placeholder, rightly spelt."""
    for tail in _TAIL.finditer(text, start):
        if span := _placeholder_at(text, start, tail):
            start = span.end
            yield span


def _placeholder_at(text: str, least: int, tail: re.Match[str]) -> TextSpan | None:
    stop, end = tail.span()
    backwards = _KIND_BACKWARDS.match(text[max(least, stop - 48) : stop][::-1])
    if not backwards:
        return None
    letters, start = tail[1].lower(), stop - backwards.end()
    while True:  # The kind is the whole of the word before, or what follows an underscore in it.
        kind = text[start:stop].replace("\\", "").lower()
        placeholder = f"[{kind.upper()}_{letters}]"
        if kind in KINDS and start > least and text[start - 1 : end + 1] == placeholder:
            return TextSpan(start - 1, end + 1, placeholder)  # Even if mistyped: it must not pass.
        if letters[10:] == _check(kind, letters[:10]) and not letters.strip(_LETTERS):
            break
        if not (start := text.find("_", start, stop) + 1):
            return None
    opening = _OPENING.search(text, max(least, start - 3), start)
    if opening and (closing := _CLOSING.match(text, end)):
        start, end = opening.start(), closing.end()
    return TextSpan(start, end, placeholder)


def kind_of(placeholder: str) -> str:
    """The kind that a rightly spelt placeholder names, in lower case."""
    return placeholder[1:-14].lower()


def escaped(value: str) -> str:
    """`value` as it is written inside a JSON string."""
    return json.dumps(value, ensure_ascii=False)[1:-1]


def _spelling(kind: str, value: str) -> str:
    """What is the same in every way of writing one value."""
    if kind in ("phone", "card", "iban", "ssn"):
        value = "".join(filter(str.isalnum, view_of(value)))
    return f"{kind}:{value.lower() if kind in KINDS else value}"


def _check(kind: str, body: str) -> str:
    return _letters(zlib.crc32(f"{kind}_{body}".encode()), 2)


def _letters(number: int, count: int) -> str:
    return "".join(_LETTERS[number // 20**place % 20] for place in range(count))
