"""What kind of thing a sentence says. The cues are English, but for a few in CJK languages."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from shirube.search import terms
from shirube.store.notes import Note

_PREFERENCE = (
    r"\b(?:i|we)(?:['’]?(?:m|d|ve|re))? (?:[\w'’]+ ){0,2}"
    r"(?:prefer|like|love|enjoy|hate|dislike|adore|avoid|rather|always|never|usually|only"
    r"|can['’]?t (?:stand|eat|have)|(?:don['’]?t|do not) (?:eat|drink)|no longer|switched"
    r"|(?:fan of|into|allergic|intolerant|vegan|vegetarian))\b"
    r"|\bmy (?:\w+ )?(?:favou?rite|preferred|preference|name is)|\b(?:call me|from now on)\b"
    r"|\b(?:instead|any ?more)\b|^(?:please )?(?:always|never|remember)\b"
    r"|喜欢|喜歡|讨厌|討厭|过敏|過敏|好き|嫌い|苦手|アレルギー|좋아|싫어|선호|알레르기"
)
_GUESS = (
    r"\b(?:i(?:['’]d| would)? (?:guess|bet|suspect|assume|imagine|reckon|presume|suppose|think)"
    r"|i['’]m (?:guessing|assuming)|my guess is|(?:sounds|seems|looks) like|it seems"
    r"|maybe|perhaps|probably|presumably),? (?:that )?your?\b"
    r"|\byou(?:['’]re| are)? (?:also )?(?:probably|likely|presumably|seem|sound|strike me)\b"
    r"|\byou (?:must|might|may) (?:also )?be (?:an?|from)\b"
)
_NEGATION = r"\b(?:not|no|never|cannot)\b|n['’]t\b"
# The words with which an assistant introduces what it remembers.
_REPORTING = (
    "according already assistant earlier know memory mention note previously recall relevant"
    " remember said told user yes"
)


def sentences(text: str) -> list[str]:
    """The text cut after each sentence and line. Joined, the pieces are the text again."""
    return [piece for piece in re.split(r"(?<=[.!?]\s)|(?<=[\n。！？])", text) if piece]


def is_question(sentence: str) -> bool:
    """Whether it ends in a question mark."""
    return sentence.rstrip().endswith(("?", "？"))


def states_preference(text: str) -> bool:
    """Whether the speaker says something that should hold for every later conversation."""
    return any(
        re.search(_PREFERENCE, sentence) and not is_question(sentence)
        for sentence in sentences(text.lower())
    )


def without_guesses(answer: str) -> str:
    """An assistant's answer, less its guesses about the user."""
    return "".join(s for s in sentences(answer) if not re.search(_GUESS, s.lower())).strip()


class _Claim(NamedTuple):
    terms: frozenset[str]
    negated: bool

    def covers(self, other: "_Claim") -> bool:
        return self.negated == other.negated and other.terms <= self.terms


class _Claims:
    """What one speaker has claimed, newest first. A look-up reads only claims that share a term."""

    def __init__(self, notes: Iterable[Note]) -> None:
        self._all = [_claim(s) for n in notes for s in sentences(n.text) if not is_question(s)]
        self._holding: dict[str, set[int]] = defaultdict(set)
        for number, claim in enumerate(self._all):
            for term in claim.terms:
                self._holding[term].add(number)

    def any_covers(self, claim: _Claim) -> bool:
        rarest = min((self._holding[term] for term in claim.terms), key=len)
        return any(self._all[number].covers(claim) for number in rarest)

    def last_on_subject_covers(self, claim: _Claim) -> bool:
        shared = Counter(chain.from_iterable(self._holding[term] for term in claim.terms))
        on_subject = [number for number, count in shared.items() if 2 * count >= len(claim.terms)]
        return bool(on_subject) and self._all[min(on_subject)].covers(claim)


def without_echoes(answer: str, known: Sequence[Note]) -> str:
    """An assistant's answer, less the sentences that only repeat what is known.

    Kept, an echo would outnumber its source, and make a statement that has since been replaced
    look like the latest.
    """
    reporting = frozenset(terms(_REPORTING))
    newest = sorted(known, key=lambda note: (note.said_at, note.seq), reverse=True)
    by_user = _Claims(note for note in newest if note.role == "user")
    by_assistant = _Claims(note for note in newest if note.role != "user")

    def is_echo(sentence: str) -> bool:
        if re.match(r"\W{0,4}\[\d{4}-\d\d-\d\d\] ", sentence):  # A line of the block, quoted.
            return True
        said, negated = _claim(sentence)
        claim = _Claim(said - reporting, negated)
        if not claim.terms:
            return False
        # Of its own words only the last on the subject count: open, closed, open again is news.
        return by_user.any_covers(claim) or by_assistant.last_on_subject_covers(claim)

    before, _, rest = answer.partition("Relevant memory:")
    answer = before + rest.split("</memory>", 1)[-1]
    return "".join(s for s in sentences(answer) if not is_echo(s)).strip()


def _claim(sentence: str) -> _Claim:
    return _Claim(frozenset(terms(sentence)), bool(re.search(_NEGATION, sentence.lower())))
