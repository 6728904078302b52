"""Tells a person's or a pet's name from other words."""

import re

from shirube.graph.rules import lexicon
from shirube.graph.rules.phrases import Phrase, span
from shirube.graph.rules.sentences import Sentence

_NOT_A_NAME = re.compile(r".{2,}(?:ing|ed|ish|ese|ian|less|ful|ous|ist|ible|able|ive|ic|'s)|.*\d.*")


def called(sentence: Sentence, index: int) -> Phrase | None:
    """The name that follows a pet or relative: "named Rex", "my sister Ann"."""
    link = re.match(
        r"(?:, )?(?:is )?(?:named|called|(?:his |her |whose )?name is) ", sentence.ahead(index)
    )
    if link:
        return name_at(sentence, index + link[0].count(" "), sure=True)
    written = sentence.written[index : index + 1]
    is_owner = sentence.at(index - 1).endswith("'s")
    return name_at(sentence, index, sure=False) if written and not is_owner else None


def name_at(sentence: Sentence, index: int, *, sure: bool) -> Phrase | None:
    """A personal name. Unless the words before make one `sure`, it has to look like one."""
    word = sentence.at(index)
    if not word or not (word[0].isalpha() or (sure and len(word) > 1 and word[0] == "[")):
        return None
    capital = sentence.written[index][0].isupper() and not sentence.written[index].isupper()
    if word not in lexicon.FIRST_NAMES:
        common = (
            lexicon.NOT_NAMES,
            lexicon.DETERMINERS,
            lexicon.VAGUE,
            lexicon.DIETS,
            lexicon.JOBS,
        )
        if (word in lexicon.STOPS and not (sure and capital)) or any(word in c for c in common):
            return None
        if not (sure and capital) and word[0] != "[" and _NOT_A_NAME.fullmatch(word):
            return None
        if not sure and not capital:
            return None
    end = index + 1
    while end - index < 3 and sentence.at(end) and sentence.at(end) not in lexicon.STOPS:
        if not sentence.written[end].istitle():
            break
        end += 1
    return span(sentence, index, end)
