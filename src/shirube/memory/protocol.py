"""What a memory backend is, and the checks that the built-in ones share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, TypeAlias

from shirube._options import check_id, check_stored_id
from shirube.errors import ConfigError
from shirube.messages import Message

Scrub: TypeAlias = Callable[[str], str]
Messages: TypeAlias = Sequence[Message | Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class MemoryHit:
    """Something remembered.

    Attributes:
        text: The note, as the model should read it.
        score: How well it fits the query. Higher is better; the scale is the backend's own.
        created_at: When it was last said, if that is known.
        id: What `LocalMemory.delete` takes, or the backend's own id for the note.
    """

    text: str
    score: float = 0.0
    created_at: datetime | None = None
    id: str | None = field(default=None, compare=False)


class MemoryProvider(Protocol):
    """A memory backend. Pass one as an agent's `memory=`.

    It may also have `forget(user_id=)` and `export(user_id=)`, which the agent's methods of the
    same names call. It is never called without a user id.
    """

    async def search(self, *, query: str, user_id: str, limit: int) -> Sequence[MemoryHit]:
        """Up to `limit` of this user's notes, the most relevant first."""
        ...

    async def add(
        self,
        *,
        messages: Sequence[Message],
        user_id: str,
        agent_id: str | None = None,
        run_id: str | None = None,
    ) -> None:
        """Remember one turn: the user's prompt and the agent's answer."""
        ...


def check_user(user_id: object) -> str:
    """Refuse a missing identity, which some backends would take to mean everyone."""
    return check_stored_id("user_id", user_id)


def check_new_user(user_id: str) -> str:
    """As `check_user`, with a run's limits too. Notes under any other id can still be read."""
    check_id("user_id", check_user(user_id))
    return user_id


def check_query(query: object) -> str:
    if not isinstance(query, str):
        raise ConfigError(f"query must be text, not {type(query).__name__}.")
    return query


def spoken(messages: Messages) -> list[Message]:
    """What the user and the assistant said. Instructions and tools' results are not memories."""
    if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
        raise ConfigError('messages must be a list, such as [Message("user", "I like tea.")].')
    try:
        # Nothing has checked the fields of a `Message` either.
        given = [Message.from_dict(m.to_dict() if isinstance(m, Message) else m) for m in messages]
    except (ValueError, TypeError, AttributeError) as error:
        raise ConfigError(f"Nothing was added to memory: {error}.") from None
    return [m for m in given if m.role in ("user", "assistant") and m.text.strip()]


def without_secrets(text: str) -> str:
    """The text with API keys, tokens and the like taken out."""
    from shirube._secrets import strip_secrets

    return strip_secrets(text)
