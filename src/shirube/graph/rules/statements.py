"""Walks each sentence, finds where the speaker is the subject, and applies the frames."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from shirube.graph.relations import SINGLE_VALUED
from shirube.graph.rules import frames, lexicon, mentions, objects
from shirube.graph.rules.frames import Frame
from shirube.graph.rules.objects import Found
from shirube.graph.rules.phrases import noun_phrase
from shirube.graph.rules.sentences import Sentence, assertions
from shirube.graph.rules.verbs import Predicate, predicate
from shirube.graph.topics import CHOICE, topic_of
from shirube.graph.values import Finding

_OTHERS = frozenset(
    {"he", "she", "they", "you", "it", "who", "people", "his", "her", "their", "your"}
)
_PARTICIPLES = frozenset({"living", "working", "studying", "based"})
_JOINTS = frozenset({"and", "but", ",", "yet", "so"})
# With "I" left out, only these cannot be taken for a command: "use Python", "call the office".
_ELLIPSIS = re.compile(
    r"(?:(?:just|currently|recently|finally|still|really|absolutely|always|not|never) )*"
    r"(?:am|been|love|loving|hate|liked|living|live (?:in|near)|working|work (?:at|for|as)|based"
    r"|studying|interning|doing|enrolled|chipping|plugging"
    r"|moved|switched|started|bought|adopted|got (?:a|an|two|hired|myself)"
    r"|can not (?:stand|get)|(?:a )?(?:big |huge )?fan of|proud owner|have (?:two|three|\d+)) "
)
_MOVE = re.compile(
    r"(?:moved|switched|migrated|relocated|changed|transferred|went) (?:over )?from "
)
_RIVAL = re.compile(r"(?:, )?(?:now )?(?:instead of|rather than|in place of|(over|to|from)) ")
_CLOSES = re.compile(r"[^\w]|anymore |any (?:more|longer) |now |at all |but |and |these days ")
_WISH = re.compile(
    r"\b(?:will|would|might|could|should|(?:want|plan|going|like|love|need|used|hope|have) to)\b"
)
_SELF_PORTRAIT = re.compile(r"i am (?:(?!(?:with|for|to|of|my|about|not) )[\w,-]+ ){1,6}")


def extract(text: str, single_valued: Collection[str] = SINGLE_VALUED) -> list[Finding]:
    """What the speaker of `text` says about themselves."""
    found: dict[tuple[str | None, str, str, bool], Finding] = {}
    for item in _latest(list(_statements(text)), single_valued):
        found.setdefault((item.subject, item.relation, item.object.lower(), item.ended), item)
    # "I sold my car" mentions "my car", which must not bring it back.
    return [
        item
        for (subject, relation, name, ended), item in found.items()
        if ended
        or relation not in ("OWNS", "HAS_PET")
        or (subject, relation, name, True) not in found
    ]


def _statements(text: str) -> Iterator[list[Finding]]:
    """The findings of each sentence. A correction, "…, actually I…", counts as a new one."""
    for sentence, asserted in assertions(text):
        statement: list[Finding] = []
        start = 0
        for index, item in _read(sentence, asserted):
            if index != start and _is_correction(sentence, index):
                yield statement
                statement, start = [], index
            statement.append(item)
        yield statement


def _is_correction(sentence: Sentence, index: int) -> bool:
    around = map(sentence.at, (index - 2, index - 1, index + 1))
    return sentence.words[index] in ("i", "we", "my") and "actually" in around


def _latest(statements: list[list[Finding]], single_valued: Collection[str]) -> Iterator[Finding]:
    """Leave out a home or a name that a later statement replaces, as a later message would."""
    last: dict[tuple[str | None, str], tuple[int, set[str]]] = {}
    for number, statement in enumerate(statements):
        for item in statement:
            if item.relation in single_valued and not (item.ended or item.also):
                key = item.subject, item.relation
                if key not in last or last[key][0] != number:
                    last[key] = number, set()
                last[key][1].add(item.object.lower())
    for number, statement in enumerate(statements):
        for item in statement:
            latest, values = last.get((item.subject, item.relation), (0, set()))
            if item.ended or number >= latest or item.object.lower() in values:
                yield item


def _read(sentence: Sentence, asserted: list[bool]) -> Iterator[tuple[int, Finding]]:
    """Each finding, with the place of the word that it starts from."""
    speaker = False  # Whether the speaker is the subject that a later "and" would carry on.
    for index, word in enumerate(sentence.words):
        if not asserted[index]:
            speaker = False
            continue
        opens = sentence.opens_clause(index)
        if word in ("i", "we"):
            speaker = True
            found = list(_said_of_speaker(sentence, index + 1))
            # A wrong name would end the right one, so "I am X" counts only where a clause begins.
            introduces = (
                opens or sentence.at(index - 1) in _JOINTS or sentence.at(index + 1) != "am"
            )
            yield from (
                (index, item)
                for item in found
                if introduces or item.relation != "NAMED" or _is_given_name(item.object)
            )
        elif word in _OTHERS and (opens or _is_subject(sentence, index)):
            speaker = False
        elif speaker and _carries_on(sentence, index):
            yield from ((index, item) for item in _said_of_speaker(sentence, index))
        elif _starts_without_subject(sentence, index):
            found = list(_said_of_speaker(sentence, index))
            speaker = speaker or bool(found)
            yield from ((index, item) for item in found)
        elif word in ("my", "our") and sentence.at(index - 1) in _JOINTS:
            speaker = False
        yield from ((index, item) for item in mentions.at(sentence, index, opens=opens))


def _is_given_name(name: str) -> bool:
    return name.lower().split()[0] in lexicon.FIRST_NAMES


def _is_subject(sentence: Sentence, index: int) -> bool:
    return (
        sentence.words[index] in ("he", "she", "they", "who")
        or sentence.at(index - 1) in _JOINTS
        or sentence.at(index + 1) in lexicon.MODALS
    )


def _carries_on(sentence: Sentence, index: int) -> bool:
    """Whether this verb shares an earlier "I". After "I want to … and" it is only a wish."""
    joint, is_participle = sentence.at(index - 1), sentence.words[index] in _PARTICIPLES
    if joint not in _JOINTS and not is_participle:
        return False
    before = sentence.words[max(index - 10, 0) : index]
    subject = max((at for at, word in enumerate(before) if word in ("i", "we")), default=0)
    earlier = " ".join(before[subject:]) + " "
    if joint != "but" and _WISH.search(earlier):
        return False
    if is_participle and _SELF_PORTRAIT.fullmatch(earlier):  # "I am a nurse living in Ohio"
        return not re.search(r"\b(?:longer|never|been|stopped|quit|done|\w+ing) ", earlier[4:])
    if joint == ",":
        return sentence.words[index] in ("live", "work", "have", "love", "hate", "own", "study")
    # In "I hate my job and living in Ohio", living is what is hated.
    return joint in _JOINTS and (not is_participle or earlier.startswith(("i am", "we are")))


def _starts_without_subject(sentence: Sentence, index: int) -> bool:
    """Chat drops its "I": "just moved to Denver". A phrase that is itself a subject does not."""
    if any(word not in lexicon.OPENERS and word != "," for word in sentence.words[: min(index, 4)]):
        return False
    if index > 3 or not _ELLIPSIS.match(sentence.ahead(index, 6)):
        return False
    is_gerund = sentence.words[index].endswith("ing")
    return not (
        is_gerund and re.search(r" (?:would|must|sounds|seems|can) ", sentence.ahead(index))
    )


def _said_of_speaker(sentence: Sentence, index: int) -> Iterator[Finding]:
    said = predicate(sentence, index)
    if said is None:
        return
    if said.negated and not said.over and (diet := frames.ABSTAINING.match(said.text)):
        yield Finding("FOLLOWS_DIET", str(diet.lastgroup))
    elif move := _MOVE.match(said.text):
        yield from _moved(sentence, said, said.offset + move[0].count(" "))
    else:
        frame, found = frames.first_fit(frames.AFTER_SUBJECT, sentence, said.text, said.offset)
        found = (
            [*_described(sentence, said), *found]
            if not frame or frame.reader is objects.job
            else found
        )
        for finding, end in [*found, *_job_and_employer(sentence, said, found)]:
            qualified = _qualify(finding, frame, said, sentence, end)
            if qualified and finding.relation == found[0][0].relation:
                yield qualified
            elif qualified and not (qualified.ended or said.negated):
                yield finding  # In "I moved to X, using Rust", Rust replaces nothing.


def _described(sentence: Sentence, said: Predicate) -> Found:
    for pattern, reader in frames.DESCRIPTIONS:
        if match := pattern.match(said.text):
            start = said.offset + said.text.count(" ", 0, match.start("it"))
            end = start + match["it"].count(" ")
            for finding, _ in reader(sentence.part(start, end), 0):
                if (
                    finding.relation != "PREFERS"
                    or " person " not in match[0]
                    or topic_of(finding.object)
                ):
                    yield finding, end + 1


def _job_and_employer(
    sentence: Sentence, said: Predicate, found: list[tuple[Finding, int]]
) -> Found:
    """The other half of "a nurse at Mercy" and of "work at Mercy as a nurse"."""
    for finding, end in found:
        if finding.relation == "WORKS_AS":
            yield from frames.first_fit(frames.AFTER_JOB, sentence, sentence.ahead(end), end)[1]
        elif finding.relation == "WORKS_AT":
            if sentence.at(end) == "as":
                yield from objects.job(sentence, end + 1)
            elif sentence.at(end) == "on":
                yield from objects.named_project(sentence, end + 1)
            if said.text.startswith("work as "):
                yield from objects.any_job(sentence, said.offset + 2)
        elif finding.relation == "WORKS_ON" and sentence.at(end) == "at":
            yield from objects.named_employer(sentence, end + 1)


def _moved(sentence: Sentence, said: Predicate, index: int) -> Iterator[Finding]:
    """Reads "moved from X to Y" as "moved to Y", in place of X."""
    old = noun_phrase(sentence, index)
    if old is None or sentence.at(old.end) != "to" or said.negated:
        return
    verb = "moved" if said.text.startswith(("moved", "relocated")) else "switched"
    found = frames.first_fit(
        frames.AFTER_SUBJECT, sentence, f"{verb} {sentence.ahead(old.end)}", old.end - 1
    )[1]
    if any(objects.named_project(sentence, index)):
        found = list(objects.project(sentence, old.end + 1))
    elif said.text.startswith("went"):
        found = list(objects.diet(sentence, old.end + 1))
    for position, (finding, _) in enumerate(found):
        yield finding if position else replace(finding, instead_of=old.text)


def _qualify(
    finding: Finding, frame: Frame | None, said: Predicate, sentence: Sentence, end: int
) -> Finding | None:
    """Apply what surrounds the verb and object: "not", "used to", "instead", "also"."""
    after = sentence.ahead(end, 5)
    if frame and frame.ends:
        return None if said.negated else replace(finding, ended=True)
    if said.over or (said.negated and re.search(r"\bany ?(?:more|longer) ", after)):
        return replace(finding, ended=True)
    if said.negated:
        if finding.relation == "PREFERS" and not said.text.startswith(
            ("collect", "listen", "drink", "am drinking")
        ):
            return replace(finding, relation="DISLIKES")
        # "I don't use Python for this" takes nothing back.
        return replace(finding, ended=True) if _CLOSES.match(after) else None
    if re.match(
        r"(?:\w+ ){0,2}(?:years ago|as a (?:kid|child)|in my dreams|in the past|before $)", after
    ):
        return finding if said.text.startswith(("moved", "bought", "adopted", "joined")) else None
    return _with_change(finding, said, sentence, end, replaces=bool(frame and frame.replaces))


def _with_change(
    finding: Finding, said: Predicate, sentence: Sentence, end: int, *, replaces: bool
) -> Finding:
    after = sentence.ahead(end, 5)
    prefers = said.text.startswith(("prefer", "would "))
    if prefers and not topic_of(finding.object):
        finding = replace(finding, topic=CHOICE)
    if "also" in said.adverbs or re.match(
        r"(?:now )?(?:too|as well|alongside|on the side) ", after
    ):
        return replace(finding, also=True)
    rival = _RIVAL.match(after)
    if rival and (not rival[1] or (replaces if rival[1] == "from" else prefers)):
        old = noun_phrase(sentence, end + rival[0].count(" "))
        if old:
            return replace(finding, instead_of=old.text)
    before = sentence.words[max(said.offset - 4, 0) : max(said.offset, 0)]
    now = "now" in said.adverbs or after.startswith(("now ", "these days ", "nowadays "))
    now = now or ("now" in before and "right" not in before)
    instead = "instead" in before or bool(re.match(r"(?:[\w,]+ ){0,2}instead ", after))
    if replaces or instead or (now and (prefers or finding.relation == "WORKS_ON")):
        return replace(finding, replaces=True)
    return finding
