"""Readers: each takes the words where an object should be, and yields the findings that fit."""

import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

from shirube.graph.rules import lexicon, personal_names
from shirube.graph.rules.phrases import (
    Phrase,
    find,
    is_one_of,
    lacks_object,
    listed,
    noun_phrase,
    span,
)
from shirube.graph.rules.sentences import Sentence
from shirube.graph.topics import is_technology, topic_of
from shirube.graph.values import Finding

Found: TypeAlias = Iterator[tuple[Finding, int]]
"""Findings, each with the index of the word after its object."""
Reader: TypeAlias = Callable[[Sentence, int], Found]

THINGS = lexicon.VEHICLES | lexicon.BELONGINGS
_CHILDREN = frozenset({"boy", "girl", "teen", "partner"})
_NOT_MINE = re.compile(
    r"\b(?:ex|late|future|dream|imaginary|former|stuffed|toy|favou?rite|dead|zero|0|hot|fried"
    r"|grilled|rental|friends|neighbou?rs|roommates)\b"
)
_GONE = re.compile(
    r"(?:(?:just|has|have|recently|sadly) )*(?:died|passed|ran away|(?:was|got) stolen) "
)
_PROJECT_WORDS = ("project", "team", "codebase", "initiative")


def anything(relation: str, *, activities: bool = False) -> Reader:
    """A reader that accepts a list of any things that are definite enough."""

    def read(sentence: Sentence, index: int) -> Found:
        for item in listed(sentence, index, activities=activities):
            if _is_definite(sentence, item):
                yield Finding(relation, item.text), item.end

    return read


def first_of(*readers: Reader) -> Reader:
    """A reader that tries each of `readers` until one finds something."""

    def read(sentence: Sentence, index: int) -> Found:
        for reader in readers:
            if found := list(reader(sentence, index)):
                yield from found
                return

    return read


def _one(relation: str, fits: Callable[[Phrase], bool]) -> Reader:
    def read(sentence: Sentence, index: int) -> Found:
        item = noun_phrase(sentence, index)
        if item and _is_definite(sentence, item) and fits(item):
            yield Finding(relation, item.text), item.end

    return read


def _is_definite(sentence: Sentence, item: Phrase) -> bool:
    if sentence.written[item.end - 1].istitle() or is_technology(item.text):
        return True
    return item.head not in lexicon.VAGUE and not sentence.at(item.start).startswith("your")


def _is_somewhere(item: Phrase) -> bool:
    if item.text[0].isdigit() and not item.text.istitle():
        return False
    words = item.text.lower().split()
    if "of" in words[1:] and words[words.index("of", 1) - 1] in lexicon.NOT_PLACES:
        return item.text[0].isupper()  # "fear of flying", but "House of Fraser"
    if is_one_of(words[-1], lexicon.FAMILY):
        return False
    return (words[-1] not in lexicon.NOT_PLACES and words[0] != "middle") or item.text.istitle()


def _is_workplace(item: Phrase) -> bool:
    return item.head in lexicon.WORKPLACES or item.head in lexicon.COMPANIES


def _is_school(item: Phrase) -> bool:
    words = item.text.lower().split()
    return words != ["school"] and (words[-1] in lexicon.SCHOOLS or words[0] in lexicon.SCHOOLS)


def _is_known_employer(item: Phrase) -> bool:
    """One can join, or be with, a gym or a club without working there."""
    if item.head in lexicon.MEMBERSHIPS or item.head in lexicon.FIRST_NAMES:
        return False
    return _is_workplace(item) or item.text[0].isupper()


prefers = anything("PREFERS", activities=True)
dislikes = anything("DISLIKES", activities=True)
employer = _one("WORKS_AT", lambda item: _is_workplace(item) or _is_somewhere(item))
workplace = _one("WORKS_AT", _is_workplace)
company = _one("WORKS_AT", lambda item: item.head in lexicon.COMPANIES)
named_employer = _one("WORKS_AT", _is_known_employer)
proper_place = _one("LIVES_IN", lambda item: item.text.istitle())
school = _one("STUDIES_AT", _is_school)
any_school = _one("STUDIES_AT", lambda item: _is_school(item) or _is_somewhere(item))
vehicle = _one("OWNS", lambda item: any(w in lexicon.VEHICLES for w in item.text.lower().split()))
job = _one("WORKS_AS", lambda item: item.head in lexicon.JOBS)
any_job = _one("WORKS_AS", lambda item: True)
taste = _one("PREFERS", lambda item: bool(topic_of(item.text)))


def likes(sentence: Sentence, index: int) -> Found:
    """Lasting tastes. "I love the colours" is a remark about something at hand."""
    for finding, end in prefers(sentence, index):
        name = finding.object
        if sentence.at(index) != "the" or not name.islower() or " of " in name or topic_of(name):
            yield finding, end


def place(sentence: Sentence, index: int) -> Found:
    """Where someone lives. In "a small town in Ohio" that is Ohio."""
    found = None
    for _ in range(3):
        item = noun_phrase(sentence, index)
        if item is None:
            break
        if _is_somewhere(item) and _is_definite(sentence, item):
            found = item
            if item.head not in ("town", "city", "village", "suburb", "suburbs", "farm", "state"):
                break
        link = re.match(r"(?:in|near|outside(?: of)?|called) ", sentence.ahead(item.end))
        if not link:
            break
        index = item.end + link[0].count(" ")
    if found:
        yield Finding("LIVES_IN", found.text), found.end


def home(sentence: Sentence, index: int) -> Found:
    """The place in "I call Toronto home"."""
    item = noun_phrase(sentence, index)
    if item and item.end - item.start > 1 and item.head == "home":
        yield Finding("LIVES_IN", span(sentence, item.start, item.end - 1).text), item.end


def technology(sentence: Sentence, index: int) -> Found:
    """Well-known technologies only."""
    for item in listed(sentence, index):
        # "On the edge" and "in the spring" are about no browser or framework.
        is_common = sentence.at(item.start - 1) == "the" and item.text == item.head
        if is_technology(item.text) and not is_common:
            yield Finding("USES", item.text), item.end


def project(sentence: Sentence, index: int) -> Found:
    """What someone works on, and what it is built with."""
    for item in listed(sentence, index):
        if called := re.match(r"(?:called|named) ", sentence.ahead(item.end, 1)):
            item = noun_phrase(sentence, item.end + called[0].count(" ")) or item
        is_time = re.fullmatch(
            r"\w+days?|weekends?|holidays?|projects?|site|getting.*", item.text.lower()
        )
        is_effort = item.head.endswith("ing") and (
            lacks_object(sentence, item.end - 1) or sentence.at(item.end - 2) == "and"
        )
        if is_time or is_effort or not _is_definite(sentence, item):
            continue
        if item.head in ("farm", "ranch"):
            yield Finding("WORKS_AT", item.text), item.end
            continue
        name = _project_name(item.text)
        yield Finding("WORKS_ON", name), item.end
        if means := re.match(
            r"(?:, )?(?:(using)|(?:written |built )?(?:in|with)) ", sentence.ahead(item.end)
        ):
            read = anything("USES") if means[1] else technology
            for tool, end in read(sentence, item.end + means[0].count(" ")):
                yield tool, end
                yield Finding("USES", tool.object, subject=name, subject_type="project"), end


def named_project(sentence: Sentence, index: int) -> Found:
    """A project that is called one: "Project Atlas", "the billing team"."""
    item = noun_phrase(sentence, index)
    if item and " " in item.text:
        words = item.text.lower().split()
        if words[0] == "project" or words[-1] in _PROJECT_WORDS:
            yield from project(sentence, index)


def _project_name(text: str) -> str:
    words = text.split()
    if words[0].lower() == "project" and len(" ".join(words[1:])) > 2:
        return " ".join(words[1:])
    return " ".join(words[:-1]) if words[-1] == "project" and text[0].isupper() else text


def diet(sentence: Sentence, index: int) -> Found:
    """A known diet, or anything that is called one."""
    for item in listed(sentence, index):
        words = re.sub(r"^(?:strict|proud|full|total|committed|lifelong) ", "", item.text.lower())
        name = words.removesuffix(" diet").removesuffix(" food").removesuffix(" lifestyle")
        known = is_one_of(name.replace("-", " "), lexicon.DIETS)
        if known or (words.endswith(" diet") and name not in ("strict", "healthy", "special")):
            yield Finding("FOLLOWS_DIET", name), item.end


def kin(sentence: Sentence, index: int) -> Found:
    """Pets, relatives and well-known belongings, listed after "I have"."""
    for item in listed(sentence, index, commas=True):
        if re.match(r"for (?:breakfast|lunch|dinner|supper) ", sentence.ahead(item.end, 2)):
            continue
        for finding, end in possession(sentence, item, lexicon.FAMILY | _CHILDREN):
            # "a dog" is a pet, and "a dog allergy" is not; "a Honda Accord" is still a car.
            rest = sentence.written[end : item.end]
            if (
                not rest
                or rest[0].istitle()
                or (len(rest) > 1 and rest[0].endswith("ing"))
                or sentence.at(end - 1) in lexicon.VEHICLES
                or (finding.relation != "OWNS" and re.fullmatch(r"mix|\w+(?:ing|ed)", rest[0]))
            ):
                yield finding, end


def possession(sentence: Sentence, item: Phrase, family: frozenset[str] = lexicon.FAMILY) -> Found:
    """The pet, relative or belonging that a phrase names, and what it is called."""
    for relation, nouns in (("HAS_PET", lexicon.PETS), ("HAS_FAMILY", family), ("OWNS", THINGS)):
        found = find(sentence, item, nouns)
        if found is None or _NOT_MINE.search(found.text.lower()):
            continue
        if relation != "HAS_FAMILY" and "'s" in found.text:
            continue  # "my neighbour's cat"
        if "'s" in found.text or found.end - found.start > 4:
            return
        gone = bool(_GONE.match(sentence.ahead(found.end)))
        yield Finding(relation, found.text, ended=gone), found.end
        if relation != "OWNS" and not gone and (name := personal_names.called(sentence, found.end)):
            kind = "pet" if relation == "HAS_PET" else "person"
            yield Finding("CALLED", name.text, found.text, "name", kind), found.end
        return


def name(*, sure: bool) -> Reader:
    """A reader of the speaker's own name."""

    def read(sentence: Sentence, index: int) -> Found:
        greeted = re.match(r"\S+ (?:, )?(?:nice|pleased|good|glad) to meet ", sentence.ahead(index))
        found = personal_names.name_at(sentence, index, sure=sure or bool(greeted))
        if found is None:
            return
        after = sentence.at(found.end)
        if not after[:1].isalpha() or after in lexicon.STOPS or greeted:
            yield Finding("NAMED", found.text), found.end
        elif sure and not sentence.at(found.end + 1)[:1].isalpha():  # "my name is jo bloggs"
            yield Finding("NAMED", span(sentence, index, found.end + 1).text), found.end + 1
        elif sure or found.head in lexicon.FIRST_NAMES:
            yield Finding("NAMED", found.text), found.end

    return read


def fixed(relation: str, value: str) -> Reader:
    """A reader for a phrase that implies its object: "I am married"."""

    def read(sentence: Sentence, index: int) -> Found:
        yield Finding(relation, value), index

    return read


def owned(sentence: Sentence, index: int) -> Found:
    """Anything after "I own" or "I sold", sorted into pets and belongings."""
    for item in listed(sentence, index):
        pet = find(sentence, item, lexicon.PETS)
        if pet and pet.end == item.end:
            yield from possession(sentence, item)
        elif _is_definite(sentence, item) and not re.search(
            r"\b(?:mistake|fault|ticket)", item.head
        ):
            yield Finding("OWNS", item.text), item.end
