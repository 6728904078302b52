"""Where a growing text can be cut, so that nothing still to come changes what is before the cut."""

from shirube._scanning import BREAKS, lazy
from shirube._secrets import open_key
from shirube.guardrails.numbers import LIST_CHARS, SMALL_NUMBERS
from shirube.guardrails.pii import IBAN_LENGTHS

# Patterns run over the reversed text, which makes "the longest tail that..." a linear match.
_TOKEN = lazy(f"[^{BREAKS}]*+")
_AFTER_NUMBER = lazy(r" (?:\)|[/-] ?)?[0-9]")
_COUNTRY = "|".join(code[::-1] for code in IBAN_LENGTHS)
_AFTER_IBAN_GROUPS = lazy(
    rf" (?:[A-Za-z0-9]{{4}}[ -]){{0,7}}[0-9]{{2}}(?i:{_COUNTRY})(?![A-Za-z0-9])"
)

# These run forwards. The word after a number may be its label or its unit, so it must be whole.
_WHOLE_WORD = lazy(rf"[^0-9(/{BREAKS}-][^{BREAKS}]*+[{BREAKS}]")
_MORE_OF_A_LIST = lazy(r"(?:[0-9]{1,3} ){3}")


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
            if iban := _AFTER_IBAN_GROUPS.match(backwards, held):
                held = iban.end()
            elif _AFTER_NUMBER.match(backwards, held) and not self._ends_number(held):
                held += 1
            else:
                break
        return len(self._view) - held

    def _ends_number(self, held: int) -> bool:
        """Whether the last `held` characters can no longer add to the number before them."""
        view, cut = self._view, len(self._view) - held
        if _WHOLE_WORD.match(view, cut):
            return True
        return bool(
            cut >= LIST_CHARS
            and _MORE_OF_A_LIST.match(view, cut)
            and SMALL_NUMBERS.fullmatch(view, cut - LIST_CHARS, cut)
        )
