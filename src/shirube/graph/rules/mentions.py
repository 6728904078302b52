"""Facts that are stated with no "I": "my dog", "call me Mo", "winter is my favorite"."""

import re
from collections.abc import Iterator
from dataclasses import replace

from shirube.graph.rules import frames, lexicon, objects
from shirube.graph.rules.phrases import noun_phrase
from shirube.graph.rules.sentences import Sentence
from shirube.graph.values import Finding

_GREETING = frozenset({",", "-", "good", "morning", "afternoon", "evening", "there", "all", "team"})


def at(sentence: Sentence, index: int, *, opens: bool) -> Iterator[Finding]:
    """The facts that begin at this word. `opens` says that it starts a clause."""
    ahead = sentence.ahead(index)
    tables = (*frames.ANYWHERE, *frames.OPENING) if opens else frames.ANYWHERE
    if sentence.at(index - 1) not in ("not", "never", "a", "his", "her", "quit", "left", "lost"):
        for finding, end in frames.first_fit(tables, sentence, ahead, index)[1]:
            if _is_about_speaker(sentence, index, end):
                yield _favourite(finding, ahead)
    if sentence.words[index] in ("my", "our"):
        yield from _mine(sentence, index)
    if opens and (subject := noun_phrase(sentence, index)):
        rest = sentence.ahead(subject.end)
        for frame in frames.TRAILING:
            if frame.pattern.match(rest):
                found = frame.reader(sentence.part(index, subject.end), 0)
                yield from (finding for finding, _ in found)
                break


def _is_about_speaker(sentence: Sentence, index: int, end: int) -> bool:
    """Rules out "as a vegan, she …" and "the name is …" in the middle of other talk."""
    word = sentence.words[index]
    if word in ("as", "being"):
        return bool(re.match(r"(?:, )?(?:i|we) (?!would)", sentence.ahead(end, 3)))
    if word == "this":  # Later in a sentence, "this is Max" presents someone else.
        return all(w in lexicon.OPENERS or w in _GREETING for w in sentence.words[: min(index, 6)])
    return word != "the" or sentence.opens_clause(index)


def _favourite(finding: Finding, ahead: str) -> Finding:
    """There is one favourite of a kind, so a new favourite colour replaces the old."""
    kind = re.match(r"my (?:\w+ )?favorite ((?:\w+ ){1,3}?)is ", ahead)
    if kind and finding.relation == "PREFERS":
        return replace(finding, topic=f"favorite {kind[1].strip()}", replaces=True)
    return finding


def _mine(sentence: Sentence, index: int) -> Iterator[Finding]:
    """Reads "my dog" as having one."""
    item = noun_phrase(sentence, index + 1)
    if item is None or sentence.at(index - 1) == "not":
        return
    for finding, end in objects.possession(sentence, item):
        is_past = sentence.at(end) == "was" and finding.relation != "HAS_FAMILY"
        if sentence.at(end) not in lexicon.SECOND_HALVES and (finding.ended or not is_past):
            yield finding
