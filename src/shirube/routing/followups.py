"""Whether a prompt goes on with the work before it, and how hard that work was.

"Yes, do that" is as hard as whatever "that" is. As in the score, the mistakes are not equal: a
prompt counts as a follow-up unless it shows that it has a subject of its own.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple, get_args

from shirube.messages import Message
from shirube.routing import cues
from shirube.routing.heuristic import Complexity, estimate, excerpt, is_english, words_in

_TIERS: tuple[Complexity, ...] = get_args(Complexity)
_TURNS_READ = 8
_SHORT = 80  # Characters. In a language that we have no words for, only length tells.


class Exchange(NamedTuple):
    """An earlier prompt, the last reply to it, and the tier that it was given."""

    prompt: str
    reply: str
    complexity: Complexity


def last_exchange(history: Sequence[Message]) -> Exchange | None:
    """The latest exchange that was more than thanks."""
    turns: list[tuple[str, Message | None]] = []
    reply = None
    for message in reversed(history):
        if message.role == "assistant":
            reply = reply or message
        elif message.role == "user":
            if not _is_closing(words_in(excerpt(message.text))):
                turns.append((message.text, reply))
                if _tier_taken(reply) or len(turns) == _TURNS_READ:
                    break
            reply = None
    # A turn that failed, or that came from elsewhere, has no tier stored. It is worked out again.
    exchange = None
    for prompt, reply in reversed(turns):
        tier = _tier_taken(reply) or stronger(
            estimate(prompt).complexity, inherited_tier(prompt, exchange)
        )
        exchange = Exchange(prompt, reply.text if reply else "", tier)
    return exchange


def inherited_tier(prompt: str, last: Exchange | None) -> Complexity:
    """The least tier that the conversation asks for, which is `simple` for a new subject."""
    if last is None or not _follows(excerpt(prompt).strip(), last):
        return "simple"
    # The work may be the agent's own offer: "Shall I prove that it terminates?"
    ending = re.search(r"[^.!?\n]+\?$", last.reply[-400:].strip())
    offered = estimate(ending[0]) if ending else None
    if offered and offered.complexity in _TIERS[2:]:
        return stronger(last.complexity, offered.complexity)
    return last.complexity


def stronger(one: Complexity, other: Complexity) -> Complexity:
    return max(one, other, key=_TIERS.index)


def _tier_taken(reply: Message | None) -> Complexity | None:
    tier = (reply.extra or {}).get("complexity") if reply else None
    return next((each for each in _TIERS if each == tier), None)


def _is_closing(words: set[str]) -> bool:
    return words <= cues.PLEASANTRIES - cues.ASSENT and not words.isdisjoint(cues.CLOSING)


def _follows(prompt: str, last: Exchange) -> bool:
    words = words_in(prompt)
    if _is_closing(words):
        return False
    subject = _subject(words)
    if not is_english(prompt.lower(), words):
        return len(prompt) <= _SHORT
    if not subject.isdisjoint(_subject(words_in(f"{excerpt(last.prompt)} {excerpt(last.reply)}"))):
        return True
    openings = re.findall(r"(?:^\W*|[.!?] )([a-z]+)", prompt[:_SHORT].lower())
    if not subject or not cues.CONTINUING.isdisjoint(openings):
        return True
    if not words.isdisjoint(cues.REFERRING):
        return len(prompt) <= 2 * _SHORT  # A longer prompt has room for what its "it" means.
    # A short order such as "add tests" has no subject but the last one.
    return len(prompt) <= _SHORT and estimate(prompt).complexity != "simple"


def _subject(words: set[str]) -> set[str]:
    return {word for word in words if len(word) > 3} - cues.GENERAL
