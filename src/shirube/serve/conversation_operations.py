"""The rows of `operations.py` that the studio serves too. They need no extra."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pydantic import BaseModel

from shirube.serve import conversations, inputs, replies
from shirube.serve.scope import CallerScope

Handler = Callable[[Any, Any], Awaitable[Any]]


class Operation(NamedTuple):
    """`takes` is the body of a POST, which may also have a `query`, or else the query.

    With no `gives`, it streams. With `bytes`, it sends a file. If it `takes_files`, its body has
    room for them.
    """

    method: str
    path: str
    handler: Handler
    takes: type[BaseModel]
    gives: type | None
    status: int = 200
    query: type[BaseModel] = inputs.EmptyQuery
    takes_files: bool = False

    async def handle(self, scope: CallerScope, *, besides_files: int | None = None) -> object:
        if self.method == "POST":
            body = await inputs.body_of(scope.request, self.takes, besides_files)
            return await self.handler(scope, body)
        return await self.handler(scope, inputs.query_of(scope.request, self.takes))


_CONVERSATION = "/conversations/{conversation_id:path}"


def _user_action(
    name: str,
    handler: Handler,
    body: type[BaseModel],
    gives: type = replies.Done,
    status: int = 200,
) -> Operation:
    return Operation("POST", f"{_CONVERSATION}/{name}", handler, body, gives, status)


def _staff_action(
    name: str, handler: Handler, body: type[BaseModel], gives: type = replies.Done
) -> Operation:
    return _user_action(name, handler, body, gives)._replace(query=inputs.OwnerQuery)


CONVERSATION_OPERATIONS = [
    Operation("GET", "/me", conversations.me, inputs.EmptyQuery, replies.Me),
    Operation(
        "GET",
        "/conversations",
        conversations.list_conversations,
        inputs.ConversationsQuery,
        replies.ConversationList,
    ),
    _user_action(
        "messages", conversations.send, inputs.MessageBody, replies.Accepted, status=202
    )._replace(takes_files=True),
    _user_action("stop", conversations.stop, inputs.EmptyBody),
    _user_action("escalate", conversations.escalate, inputs.EscalateBody),
    _user_action("cancel-escalation", conversations.cancel_escalation, inputs.EmptyBody),
    _user_action("rewind", conversations.rewind, inputs.RewindBody),
    _user_action("rename", conversations.rename, inputs.RenameBody),
    _user_action("rate", conversations.rate, inputs.RateBody),
    _user_action("confirm", conversations.confirm, inputs.RequestBody, status=202),
    _user_action("resolve", conversations.resolve, inputs.ResolveBody, status=202),
    _user_action("withdraw", conversations.withdraw, inputs.RequestBody),
    _staff_action("take-over", conversations.take_over, inputs.TakeOverBody),
    _staff_action("reply", conversations.reply, inputs.ReplyBody, replies.Accepted),
    _staff_action("hand-back", conversations.hand_back, inputs.HandBackBody),
    Operation("GET", f"{_CONVERSATION}/events", conversations.follow, inputs.FollowQuery, None),
    Operation(
        "GET",
        f"{_CONVERSATION}/attachment",
        conversations.read_attachment,
        inputs.AttachmentQuery,
        bytes,
    ),
    # Last, because an id may hold slashes, so these would match the paths above too.
    Operation(
        "GET",
        _CONVERSATION,
        conversations.read_conversation,
        inputs.TranscriptQuery,
        replies.Transcript,
    ),
    Operation(
        "DELETE", _CONVERSATION, conversations.delete_conversation, inputs.EmptyQuery, replies.Done
    ),
]
