"""Where a growing text can be cut, so that nothing still to come changes what is before the cut."""

from shirube._scanning import BREAKS, lazy
from shirube._secrets import open_key
from shirube.guardrails.pii import IBAN_LENGTHS

# Patterns run over the reversed text, which makes "the longest tail that..." a linear match.
_TOKEN = lazy(f"[^{BREAKS}]*+")
_AFTER_NUMBER = lazy(r" \)?[0-9]")
_AFTER_IBAN_GROUPS = lazy(r" (?:[A-Za-z0-9]{4}[ -]){0,7}[0-9]{2}([A-Za-z]{2})(?![A-Za-z0-9])")


class StreamBuffer:
    """The safe cuts of `view[start:]`."""

    def __init__(self, view: str, start: int) -> None:
        self._view, self._start = view, start
        self._backwards = view[start:][::-1]

    def last_cut(self, margin: int) -> int:
        """The last safe cut that leaves at least `margin` characters."""
        return self.cut_before(min(len(self._view) - margin, open_key(self._view, self._start)))

    def cut_before(self, position: int) -> int:
        """The last start of a token, up to `position`, that no number or IBAN could reach over."""
        if position <= self._start:
            return self._start
        backwards = self._backwards
        held = len(self._view) - position
        while token := _TOKEN.match(backwards, held):
            held = token.end()
            iban = _AFTER_IBAN_GROUPS.match(backwards, held)
            if iban and iban[1][::-1].upper() in IBAN_LENGTHS:
                held = iban.end()
            elif _AFTER_NUMBER.match(backwards, held):
                held += 1
            else:
                break
        return len(self._view) - held
