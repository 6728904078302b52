"""Conversations that outlive any connection. `agent.conversation(session_id)` gives one."""

from shirube.conversations.answering import drain, running
from shirube.conversations.conversation import Conversation
from shirube.conversations.values import (
    ConversationInfo,
    ConversationLimitError,
    Rating,
    StaffRead,
    Transcript,
    TranscriptMessage,
    UnknownMessageError,
    Update,
)
from shirube.store.feed import Status

__all__ = [
    "Conversation",
    "ConversationInfo",
    "ConversationLimitError",
    "Rating",
    "StaffRead",
    "Status",
    "Transcript",
    "TranscriptMessage",
    "UnknownMessageError",
    "Update",
    "drain",
    "running",
]
