"""What an object needs in order to be an agent's `session=`."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from shirube.errors import ConfigError
from shirube.messages import Message

MessageLike: TypeAlias = Message | Mapping[str, Any]


class Session(Protocol):
    """One conversation, kept wherever you like. Each method may be sync or async.

    Two more methods are optional. `lock()` returns a context manager, sync or async, that is held
    for a whole run; without it, runs take turns only if they share this object. `clear()` erases
    the conversation, for `agent.forget()`.
    """

    @property
    def id(self) -> str:
        """The conversation's name."""
        ...

    def get_history(self) -> Sequence[MessageLike] | Awaitable[Sequence[MessageLike]]:
        """Every message so far, oldest first, as `Message`s or as their `to_dict()`."""
        ...

    def append(self, messages: list[Message], /) -> Awaitable[object] | None:
        """Add all of `messages` to the end, or none. Keep all that their `to_dict()` gives."""
        ...


def as_messages(items: Iterable[MessageLike]) -> list[Message]:
    """Raises `ValueError` for an item that is neither a message nor the dict of one."""
    return [item if isinstance(item, Message) else Message.from_dict(item) for item in items]


def to_append(items: Iterable[MessageLike]) -> list[Message]:
    """The argument of a built-in session's `append`, checked before any of it is written."""
    try:
        messages = as_messages(items)
        for message in messages:  # What could not be read back must not be written.
            Message.from_dict(message.to_dict())
    except (ValueError, TypeError, AttributeError) as error:
        raise ConfigError(f"append() takes a list of Messages or their dicts: {error}.") from None
    return messages
