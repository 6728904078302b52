"""What a transcript says for each notice. The store keeps only the code."""

from collections.abc import Mapping
from typing import Any

_TEXTS = {
    "stopped": "The answer was stopped.",
    "blocked": "That could not be answered, because it was blocked by a safety check.",
    "failed": "Something went wrong, and this could not be answered. Please try again.",
    "limit": "The usage limit has been reached. Please try again later.",
    "approved": "The request was approved.",
    "confirmed": "The request was confirmed.",
    "denied": "The request was denied.",
    "withdrawn": "The request was withdrawn.",
    "escalated": "A person has been asked to join this conversation.",
    "staff_joined": "{author} has joined the conversation.",
    "staff_left": "{author} has left the conversation. The assistant is back.",
    "nobody_available": "Sorry, nobody is available right now. The assistant is back.",
    "escalation_cancelled": "The request for a person was called off. The assistant is back.",
}


def text_of(notice: Mapping[str, Any]) -> str:
    """A guardrail may have given its own text."""
    text: str = notice.get("text") or _TEXTS[notice["code"]].format(author=notice.get("author"))
    return text
