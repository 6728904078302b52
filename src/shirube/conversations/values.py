"""What a conversation gives its readers. All text in these values is as its user may see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal

from shirube.approvals import ApprovalRequest
from shirube.citations import Citation
from shirube.errors import ConfigError, RunConflictError, ShirubeError
from shirube.store.feed import Status


class ConversationLimitError(ShirubeError):
    """A conversation has too many unanswered messages, or a user too many followers."""

    code = "too_many_requests"


class MessageIdReusedError(RunConflictError):
    """The id is that of another message in the conversation."""


class UnknownMessageError(ConfigError):
    """The conversation has no message with that id, of the role that is needed."""

    code = "not_found"


class _Value:
    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON values. Times are in ISO 8601."""
        return {item.name: _plain(getattr(self, item.name)) for item in fields(self)}  # type: ignore[arg-type]


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, Citation):
        return value.to_public()
    return value.to_dict() if hasattr(value, "to_dict") else value


@dataclass(frozen=True, slots=True)
class TranscriptMessage(_Value):
    """One message of a transcript.

    Attributes:
        id: What to pass to `rewind` or `rate`.
        role: Who speaks. A notice is Shirube's own word on a failure, a stop, a block, a decision
            or a person's joining.
        text: What was said.
        author: The name of the agent or of the member of staff.
        run_id: The run that wrote it.
        citations: The passages that an answer cites.
        created_at: When it was said. A message from `history=` may have no time.
        code: A stable name for a notice, by which to translate or style it. On an answer that
            was stopped, `cut_short`.
        attachments: The `type` and `media_type` of each file that came with it.
        rating: The user's score for it, 1 or -1.
    """

    id: str
    role: Literal["user", "assistant", "staff", "notice"]
    text: str
    author: str | None = None
    run_id: str | None = None
    citations: list[Citation] = field(default_factory=list)
    created_at: datetime | None = None
    code: str | None = None
    attachments: list[dict[str, str]] = field(default_factory=list)
    rating: int | None = None


@dataclass(frozen=True, slots=True)
class Transcript(_Value):
    """A conversation at one moment.

    Attributes:
        messages: The latest messages, oldest first.
        status: Who has the next word.
        title: The name that it was given or, without one, the start of its first message.
        pending: The calls that wait for a decision, with arguments as the user may see them.
        cursor: What to pass to `follow`, to get all that comes next.
        earlier: If there may be older messages, the `before` that reads them.
        staff: The name of the member of staff who has the conversation.
    """

    messages: list[TranscriptMessage]
    status: Status
    title: str
    pending: list[ApprovalRequest]
    cursor: str
    earlier: str | None = None
    staff: str | None = None


@dataclass(frozen=True, slots=True)
class Update(_Value):
    """One change to a conversation.

    Attributes:
        cursor: What to pass to `follow`, to go on after this update.
        type: Such as `text.streamed` or `message.added`.
        data: Its fields, as JSON values.
    """

    cursor: str
    type: str
    data: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ConversationInfo(_Value):
    """A conversation in a list.

    Attributes:
        id: Its session id.
        user_id: Whose it is.
        status: Who has the next word.
        title: As in its transcript.
        updated_at: When it last changed.
        reason: Why a person was asked for, while it is escalated.
        escalated_at: When that was.
        waited: The seconds since then.
        staff: The member of staff who has it.
    """

    id: str
    user_id: str | None
    status: Status
    title: str
    updated_at: datetime
    reason: str | None = None
    escalated_at: datetime | None = None
    waited: float | None = None
    staff: str | None = None

    @property
    def session_id(self) -> str:
        """The same as `id`."""
        return self.id


@dataclass(frozen=True, slots=True)
class Rating(_Value):
    """A user's score for one message, 1 or -1. `run_id` is the run that wrote the message."""

    message_id: str
    score: int
    comment: str | None
    run_id: str | None
    rated_at: datetime


@dataclass(frozen=True, slots=True)
class StaffRead(_Value):
    """A record that a member of staff read or followed a conversation."""

    by: str
    read_at: datetime
