"""Cuts text into sentences of words, and marks the words that the speaker does not assert."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from shirube.graph.rules.lexicon import ADVERBS, OPENERS

_TOKEN = re.compile(
    r"\[[A-Z_]{2,30}_\w{4,40}\]"
    r"|(?:[A-Z]\.){2,4}|(?i:st|mt|dr|mrs?|ms)\.(?= )|(?<![\w.])\.(?i:net)\b"
    r"|\w[\w\u0300-\u036f]*+(?:[-'.&/]\w[\w\u0300-\u036f]*+)*+[+#]{0,2}|\.{2,}|[^\w \t]"
)
# Code, quoted lines and quoted sentences are someone else's words.
_QUOTED = re.compile(
    r'```.*?(?:```|\Z)|^[ \t]{0,8}>[^\n]*|"([^"]{0,2000})"', re.DOTALL | re.MULTILINE
)
_FIRST_PERSON = re.compile(r"\b(?:i|im|we|my|our|me)\b", re.IGNORECASE)
_TYPOGRAPHY = str.maketrans("’‘“”«»", '\'\'""""')
# "i 'm", "i m" and "don t".
_LOOSE_APOSTROPHE = re.compile(
    r"(?<=\w) ' ?(?=(?:m|ve|re|s|t|d|ll)\b(?!'))|(?<=\b[Ii]) (?=(?:m|ve|d|ll) )|(?<=n) (?=t )"
)
_RUN_ON = re.compile(r"(?<=[a-z])\.(?=(?:I|i|[Mm]y|[Ww]e)\b)")

_SHORT_FORMS = {
    "im": "i am", "ive": "i have", "i'd": "i would", "weve": "we have", "can't": "can not",
    "cant": "can not", "cannot": "can not", "won't": "will not", "wont": "will not",
    "dont": "do not", "doesnt": "does not", "didnt": "did not", "isnt": "is not",
    "havent": "have not", "wouldnt": "would not", "ain't": "am not", "name's": "name is",
    "it's": "it is", "that's": "that is", "what's": "what is", "whats": "what is",
    "he's": "he is", "she's": "she is", "there's": "there is", "let's": "let us", "&": "and",
    "luv": "love", "favourite": "favorite", "fav": "favorite", "fave": "favorite", "u": "you",
    "favourites": "favorites", "favs": "favorites", "faves": "favorites",
}  # fmt: skip
_ENDINGS = {"n't": "not", "'m": "am", "'re": "are", "'ve": "have", "'ll": "will", "'d": "would"}

# Each of these governs the rest of its sentence, up to a "but".
_UNASSERTED = re.compile(
    r"(?:suppose|supposing|imagine|pretend|pretending|assume|assuming|hypothetically|roleplay"
    r"|translate|wish|let us say|what if|as if|in (?:a|my|the|this) (?:dream|story|game|novel)"
    r"|(?:not|never) (?:true|think|believe|sure|say|said|saying|mean|like i|that i|as though)"
    r"|doubt|deny|dreamt|dreamed|lied|said|says|wrote|writes|claims|claimed|thinks|thought"
    r"|(?:they|people|you) (?:say|think)|told (?:me|him|her|them)|asked|false that"
    r"|nor|no way (?:i|we|that)|(?:story|poem|scene|scenario|world|dream) (?:where|in which)"
    r"|for example|example sentence) "
)
# These set a scene, which lasts to the end of the message: "Pretend I'm Napoleon. I live in Elba."
_SCENE = re.compile(r"(?:suppose|imagine|pretend|assume|hypothetically|roleplay|let us say) ")
_MEANT = re.compile(r"(?:as|like) i said |that said ")
# And each of these, up to the next comma.
_CONDITION = re.compile(
    r"(?:if|unless|whether|maybe|perhaps|hopefully|hope|someday|one day|in case|until|once"
    r"|even if|when (?:i|we) (?:retire|grow|graduate|have|get|own|was|were|am older)) "
)
_QUESTION = re.compile(
    r"(?:do|does|did|am|are|is|was|were|have|has|can|could|should|would|will|shall|may)"
    r"(?: not)? (?:i|you|we|my|your|it|there|he|she|they) "
)
_QUESTION_WORDS = frozenset({"what", "where", "when", "why", "how", "which", "who"})
_BREAKS = frozenset({",", ";", ":", "-", "–", "—", "(", ")"})
_SUBJECTS = frozenset({"i", "we", "you", "he", "she", "they", "it", "that", "this", "name"})


@dataclass(frozen=True, slots=True)
class Sentence:
    """Words in lower case with short forms spelt out, and beside each, how it was written."""

    words: list[str]
    written: list[str]

    def at(self, index: int) -> str:
        """The word at `index`, or "" beyond either end."""
        return self.words[index] if 0 <= index < len(self.words) else ""

    def ahead(self, index: int, count: int = 12) -> str:
        """The next few words, each followed by a space. Patterns see no further than this."""
        return " ".join(self.words[index : index + count]) + " "

    def part(self, start: int, end: int) -> "Sentence":
        """The words from `start` up to `end`, as a sentence of their own."""
        return Sentence(self.words[start:end], self.written[start:end])

    def is_titled(self, index: int) -> bool:
        """Whether a word has the capital of a name, and not that of "I"."""
        return self.at(index) not in ("", "i") and self.written[index].istitle()

    def opens_clause(self, index: int) -> bool:
        """Whether only punctuation, greetings and adverbs lead up to this word."""
        for before in map(self.at, range(index - 1, index - 6, -1)):
            if not before[:1].isalnum():
                return True
            if before not in OPENERS and before not in ADVERBS:
                break
        return False


def assertions(text: str) -> Iterator[tuple[Sentence, list[bool]]]:
    """Each sentence, and for each of its words whether it is part of a plain statement."""
    text = _QUOTED.sub(_unquote, _composed(text).translate(_TYPOGRAPHY))
    text = _LOOSE_APOSTROPHE.sub("'", text.replace(" n't", "n't").replace("`", "'"))
    sentence = Sentence([], [])
    for token in [*_TOKEN.findall(_RUN_ON.sub(". ", text)), "."]:
        if token in ".!?\n":
            if sentence.words:
                yield sentence, _asserted(sentence, question=token == "?")
                if any(_sets_scene(sentence, index) for index in range(len(sentence.words))):
                    return
                sentence = Sentence([], [])
            continue
        parts = _spelt_out(token.lower())
        sentence.words.extend(parts)
        sentence.written.extend([token] if len(parts) == 1 else parts)


def _composed(text: str) -> str:
    """In NFC. It is done in short pieces, since a long run of accents takes quadratic time."""
    if text.isascii():
        return text
    return re.sub(r"\S{1,100}", lambda word: unicodedata.normalize("NFC", word[0]), text)


def _sets_scene(sentence: Sentence, index: int) -> bool:
    word, before = sentence.words[index], sentence.at(index - 1)
    if not _SCENE.match(sentence.ahead(index, 3)):
        return False
    if sentence.words[index + 1 : index + 3] in (["that"], ["so"], ["not"]):  # "Imagine that!"
        return False
    asked = "you" in (before, sentence.at(index - 2)) and word in ("pretend", "roleplay")
    return asked or before in ("us", "please") or sentence.opens_clause(index)


def _unquote(match: re.Match[str]) -> str:
    """A quoted title stays; anything that could pass for the speaker's own words goes."""
    quoted = match[1]
    if quoted is None or len(quoted.split()) > 5 or _FIRST_PERSON.search(quoted):
        return " ; "
    return quoted


def _spelt_out(word: str) -> list[str]:
    if word in _SHORT_FORMS:
        return _SHORT_FORMS[word].split()
    if "'" in word:
        for ending, full in _ENDINGS.items():
            if word.endswith(ending):
                return [word.removesuffix(ending), full]
    return [word]


def _asserted(sentence: Sentence, *, question: bool) -> list[bool]:
    marks: list[bool] = []
    supposed = conditional = asked = False
    clause_start = 0
    for index, word in enumerate(sentence.words):
        ahead = sentence.ahead(index, 5)
        if word == "but":
            supposed = conditional = False
        elif word in _BREAKS:
            conditional, clause_start = False, index
        elif _UNASSERTED.match(ahead):
            supposed = supposed or not _is_meant(sentence, index)
        elif word == "say" and sentence.opens_clause(index):
            supposed = True
        elif _CONDITION.match(ahead):
            conditional = True
        elif _asks(sentence, index, question):
            conditional = asked = True
        marks.append(not (supposed or conditional))
    if question and not asked and not _is_tag(sentence, clause_start):
        # Only the question mark says so: "I live in Paris?"
        marks[clause_start:] = [False] * (len(marks) - clause_start)
    return marks


def _is_meant(sentence: Sentence, index: int) -> bool:
    return any(_MEANT.match(sentence.ahead(max(index - back, 0), 3)) for back in (1, 2))


def _is_tag(sentence: Sentence, clause_start: int) -> bool:
    """Whether a question mark belongs to a closing "and you" rather than to the whole clause."""
    return sentence.words[-1] in ("you", "yourself", "yours") and not clause_start


def _asks(sentence: Sentence, index: int, question: bool) -> bool:
    word, before = sentence.words[index], sentence.at(index - 1)
    if word in _QUESTION_WORDS:
        if sentence.at(index + 1) == "about":
            return True
        return sentence.opens_clause(index) and (question or sentence.at(index + 1) != "i")
    if not _QUESTION.match(sentence.ahead(index, 3)) or before in _SUBJECTS:
        return False
    return sentence.at(index + 1) in ("i", "you", "we") or sentence.opens_clause(index)
