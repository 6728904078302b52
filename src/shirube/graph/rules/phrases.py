"""Reads names of things out of a sentence. No function here looks more than a few words ahead."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from shirube.graph.rules import lexicon
from shirube.graph.rules.sentences import Sentence

_LONGEST_NAME = 5
_LONGEST_LIST = 8
_AUXILIARIES = frozenset({"is", "are", "was", "were", "has", "does", "did", "will", "would", "can"})
# Verbs that often follow a name directly, and are seldom part of one.
_VERB = re.compile(
    r"(?:love|like|hate|enjoy|live|want|need|keep|make|take|think|know|say|seem|get|help|prefer"
    r"|own|use|eat|give|come|bring|tell|drive)s?|goes|works|plays|runs|sucks|looks|got|went|made"
    r"|took|came|gave|told|taught|said|died|passed|left|bought|loved|used|lived|worked|moved"
)
_TIME = re.compile(
    r"(?:(?:full|part) time|years? (?:ago|now)|(?:\d+|two|three|four|five) (?:years|months|days"
    r"|times|weeks|hours)|nights|weekends|big time|way (?:too|more)) "
)
# "I like to play chess" is about chess.
_LIGHT_VERB = re.compile(
    r"(?:listen(?:ing)? to|go(?:ing)?(?: out)?(?: to| on| for)?|play(?:ing)?(?: with)?"
    r"|watch(?:ing)?"
    r"|eat(?:ing)?|drink(?:ing)?|do(?:ing)?|us(?:e|ing)|hav(?:e|ing)|tak(?:e|ing)|visit(?:ing)?"
    r"|be(?:ing)?(?: in| at| on| around)?|work(?:ing)? (?:with|in|on)|wear(?:ing)?"
    r"|(?:spend(?:ing)? time|hang(?:ing)? out) (?:with|in|at)) "
)
_PARTICLES = frozenset({"out", "up", "outside", "alone", "abroad"})
# After a verb, these begin an object without which it says nothing: "I love seeing them".
_UNREAD_OBJECT = re.compile(
    r"(?:(?:up|out) )?(?:it|them|him|her|you|your|this|that|these|those|some|such|to|into|how"
    r"|what|sure|lost|around) |(?:up|out) (?:my|the|a|with|\w+(?:ence|ness|ity)) "
)
# A clause about the noun before it: "a nurse living in Ohio".
_PARTICIPLE = re.compile(r"(?:living|working|studying|based|sitting|lying) (?:in|at|on|for|near) ")
_SOMEONE = re.compile(r"(?:some|any|every|no)(?:one|body)")
_JOINT = re.compile(r"(?:(?:named|called) \w+ )?(?:(?:, )?(?:and|or|plus|as well as) |, )")
_AGE = re.compile(r"(?:\w+[ -])?(?:year|month|week|yr)s?[ -]old ")


class Phrase(NamedTuple):
    """A name as it was written, and where it lies in its sentence."""

    text: str
    start: int
    end: int

    @property
    def head(self) -> str:
        """The last word, which in English says what kind of thing this is."""
        return self.text.lower().rsplit(" ", 1)[-1]


def noun_phrase(sentence: Sentence, index: int) -> Phrase | None:
    """The name that starts at `index`, without its determiners."""
    start = _skip_determiners(sentence, index)
    end = start
    while end - start < _LONGEST_NAME and _continues(sentence, start, end):
        end += 1
    while end > start and sentence.at(end - 1) in ("of", "the"):
        end -= 1
    return span(sentence, start, end) if end > start else None


def activity(sentence: Sentence, index: int) -> Phrase | None:
    """The thing or pastime that starts at `index`: "jazz", "to swim", "walking my dog"."""
    is_verb = sentence.at(index) == "to" or sentence.at(index).endswith("ing")
    index += sentence.at(index) == "to"
    light = _LIGHT_VERB.match(sentence.ahead(index))
    if light:
        return noun_phrase(sentence, index + light[0].count(" ")) or _bare(sentence, index)
    if is_verb and lacks_object(sentence, index):
        return None
    verb = noun_phrase(sentence, index)
    if is_verb and verb is None and sentence.at(index) == "drive":
        verb = span(sentence, index, index + 1)
    if is_verb and verb and verb.end == index + 1:
        if sentence.at(verb.end) in _PARTICLES:
            return span(sentence, index, verb.end + 1)
        if sentence.at(verb.end) in ("my", "the", "a") and verb.head not in lexicon.VAGUE:
            thing = noun_phrase(sentence, verb.end)
            return span(sentence, index, thing.end) if thing else verb
    return verb


def lacks_object(sentence: Sentence, index: int) -> bool:
    """Whether the verb at `index` goes on to something that cannot be named."""
    return bool(_UNREAD_OBJECT.match(sentence.ahead(index + 1, 2)))


def _bare(sentence: Sentence, index: int) -> Phrase | None:
    """A light verb that is a pastime by itself: "eating", "going out"."""
    if lacks_object(sentence, index) or sentence.at(index).startswith(("be", "hav", "do", "us")):
        return None
    return span(sentence, index, index + 1 + (sentence.at(index + 1) in _PARTICLES))


def listed(
    sentence: Sentence, index: int, *, activities: bool = False, commas: bool = False
) -> Iterator[Phrase]:
    """Each item of "apples, pears and plums". What begins a new clause is not an item.

    Unless `commas` are enough, only a later "and" shows that a list goes on after one.
    """
    read = activity if activities else noun_phrase
    item = read(sentence, index)
    unconfirmed: list[Phrase] = []
    if item:
        yield item
    for _ in range(_LONGEST_LIST):
        joint = _JOINT.match(sentence.ahead(item.end)) if item else None
        if not item or not joint:
            return
        item = read(sentence, item.end + joint[0].count(" "))
        if not item or _begins_clause(sentence, item):
            return
        unconfirmed.append(item)
        if commas or not joint[0].endswith(", "):
            yield from unconfirmed
            unconfirmed = []


def find(sentence: Sentence, phrase: Phrase, nouns: Collection[str]) -> Phrase | None:
    """The phrase as far as its first run of `nouns`: "old dog" in "old dog barked"."""
    end = None
    for index in range(phrase.start, phrase.end):
        word = sentence.words[index].removesuffix("'s")
        if is_one_of(word, nouns) or is_one_of(f"{sentence.at(index - 1)} {word}", nouns):
            end = index + 1
        elif end or word == "of":
            break
        if word != sentence.words[index]:
            break
    if end is None:
        return None
    found = span(sentence, phrase.start, end)
    return found._replace(text=found.text.removesuffix("'s"))


def is_one_of(word: str, nouns: Collection[str]) -> bool:
    """Whether a word, or its singular, is among `nouns`."""
    forms = (word, word.removesuffix("s"), word.removesuffix("es"), word.removesuffix("ies") + "y")
    return any(form in nouns for form in forms)


def span(sentence: Sentence, start: int, end: int) -> Phrase:
    """The words from `start` up to `end`."""
    return Phrase(" ".join(sentence.written[start:end]), start, end)


def _skip_determiners(sentence: Sentence, index: int) -> int:
    for _ in range(6):
        word, following = sentence.at(index), sentence.at(index + 1)
        if age := _AGE.match(sentence.ahead(index, 4)):
            index += age[0].count(" ")
        elif word in ("new", "great", "little") and _is_proper(sentence, index, following):
            break
        elif word in lexicon.DETERMINERS or (word.isdigit() and len(word) < 4):
            index += 1
        else:
            break
    return index


def _is_proper(sentence: Sentence, index: int, following: str) -> bool:
    known = ("york", "jersey", "mexico", "zealand", "orleans", "england", "hampshire", "delhi")
    return following in (*known, "south", "dane", "britain") or sentence.written[index].istitle()


def _continues(sentence: Sentence, start: int, index: int) -> bool:
    word = sentence.at(index)
    if not (word[:1].isalnum() or (len(word) > 1 and word[1].isalpha())):
        return False
    if sentence.at(index - 1) == "project" and index > start and sentence.written[index].isupper():
        return word != "i"  # "Project A"
    if word == "of":
        return index > start
    if word in ("us", "it") and sentence.written[index].isupper():
        return True
    if index > start and _is_in_title(sentence, index):
        return True
    ahead = sentence.ahead(index, 3)
    if index > start and sentence.at(index + 1) == "me":  # Only a verb comes before it.
        return False
    if word in lexicon.STOPS or _TIME.match(ahead) or (index > start and _PARTICIPLE.match(ahead)):
        return False
    return not _VERB.fullmatch(word) or sentence.written[index].istitle()


def _is_in_title(sentence: Sentence, index: int) -> bool:
    """Whether a common word belongs to a name: "Lord of the Rings", "Take That"."""
    if sentence.ahead(index - 1, 2) == "of the ":
        return sentence.is_titled(index - 2) and sentence.is_titled(index + 1)
    is_last = not sentence.at(index + 1).isalpha() or sentence.written[index + 1].islower()
    # Capitals on every word, the speaker's own included, mark no name.
    plain = any(word.islower() for word in sentence.written[max(index - 6, 0) : index])
    return is_last and plain and sentence.is_titled(index - 1) and sentence.is_titled(index)


def _begins_clause(sentence: Sentence, item: Phrase) -> bool:
    first, after = sentence.words[item.start], sentence.at(item.end)
    return (
        after in _AUXILIARIES
        or bool(_VERB.fullmatch(after) or _SOMEONE.fullmatch(first))
        or first in ("work", "study", "teach", "speak", "stay", "feel", "try", "run", "hope")
        or (first.endswith("ed") and len(first) > 5 and item.end == item.start + 1)
    )
