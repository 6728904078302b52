"""Separates the answer from reasoning that a server leaves in a reply's text, between tags.

Reasoning comes first. Its opening tag is missing when the chat template wrote it, so that the reply
is `reasoning</think>answer`.
"""

import re

_PAIRS = {
    **{
        f"<{name}>": f"</{name}>"
        for name in ("think", "thinking", "thought", "reasoning", "seed:think")
    },
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_OPENINGS = tuple(_PAIRS)
_OPENING_OF = {closing: opening for opening, closing in _PAIRS.items()}
_LONGEST = max(map(len, _OPENING_OF))
_CLOSING = re.compile("|".join(map(re.escape, _OPENING_OF)))
_OPEN_JSON_STRING = re.compile(r'(?:[{\[,]|":)\s*+"(?:[^"\\\n]|\\.)*+\Z')


def without_reasoning(text: str, instructions: str = "") -> str:
    """A whole reply's answer. Tags that the `instructions` ask for are part of the answer."""
    if (end := end_of_untagged(text, instructions)) is not None:
        text = text[end:].lstrip()
    return without_tagged(text, instructions)


def without_tagged(text: str, instructions: str) -> str:
    """The text after any blocks of reasoning that begin with their own opening tag."""
    if not text.lstrip().startswith(_OPENINGS):
        return text
    answer = AnswerFilter(instructions)
    return answer.feed(text) + answer.held


def end_of_untagged(text: str, instructions: str) -> int | None:
    """Where the reasoning ends, if the text begins with some that has no opening tag."""
    found = _CLOSING.search(text)
    if not found:
        return None
    before, after, opening = text[: found.start()], text[found.end() :], _OPENING_OF[found[0]]
    if opening in before or opening in instructions:
        return None
    # An answer may speak of a tag: in code, in a JSON string, in quotes, or as a word.
    in_code = before.count("`") % 2
    in_json = _OPEN_JSON_STRING.search(before)
    quoted = before[-1:] in ("'", '"') and after[:1] == before[-1]
    as_word = before.endswith(" ") and re.match(r" [a-z]|[.,;:?)]", after)
    return None if in_code or in_json or quoted or as_word else found.end()


class AnswerFilter:
    """Takes a reply's text piece by piece, and lets only the answer through.

    Args:
        instructions: Tags that these name are part of the answer.
        untagged: Whether the reply may begin with reasoning that has no opening tag. Its text is
            then held until a closing tag comes.
    """

    def __init__(self, instructions: str, *, untagged: bool = False) -> None:
        self.untagged = untagged
        self._instructions = instructions
        self._answering = False
        self._after_reasoning = False
        self._closing = ""  # The tag that ends the reasoning under way.
        self._tail = ""  # Text that may be the start of a tag.
        self._pieces: list[str] = []  # Text that may be untagged reasoning.

    @property
    def held(self) -> str:
        """What is held back although it is not known to be reasoning."""
        return "".join(self._pieces) or ("" if self._closing else self._tail)

    def feed(self, piece: str) -> str:
        """The part of the answer that can now be shown."""
        if self._answering:
            return piece
        if self._pieces:
            return self._hold(piece)
        text, self._tail = self._tail + piece, ""
        while True:
            if self._closing:
                _, closed, rest = text.partition(self._closing)
                if not closed:
                    self._tail = text[-_LONGEST:]
                    return ""
                text, self._closing, self._after_reasoning = rest, "", True
            start = text.lstrip()
            opening = next((tag for tag in _OPENINGS if start.startswith(tag)), None)
            if opening is None or opening in self._instructions:
                break
            text, self._closing = start.removeprefix(opening), _PAIRS[opening]
        text = start if self._after_reasoning else text
        if not opening and any(tag.startswith(start) for tag in _OPENINGS):
            self._tail = text
            return ""
        if self.untagged and not self._after_reasoning:
            return self._hold(text)
        self._answering = True
        return text

    def _hold(self, piece: str) -> str:
        self._pieces.append(piece)
        recent = self._tail + piece
        self._tail = recent[-_LONGEST - 2 :]
        # What follows a closing tag tells whether it is one, so two more characters are awaited.
        if not _CLOSING.search(recent[:-2]):
            return ""
        text = "".join(self._pieces)
        self._pieces, self._tail = [], ""
        if (end := end_of_untagged(text, self._instructions)) is None:
            self._answering = True
            return text
        self._after_reasoning = True
        return self.feed(text[end:])
