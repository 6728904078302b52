"""The table of routes that need credentials. The app and its OpenAPI document are made from it."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from ag_ui.core import RunAgentInput
from pydantic import BaseModel

from shirube.serve import conversations, inputs, replies, routes
from shirube.serve.agui import ag_ui

Handler = Callable[[Any, Any], Awaitable[Any]]


class Operation(NamedTuple):
    """`takes` is the body of a POST, which may also have a `query`, or else the query.

    With no `gives`, it streams. With `bytes`, it sends a file.
    """

    method: str
    path: str
    handler: Handler
    takes: type[BaseModel]
    gives: type | None
    status: int = 200
    query: type[BaseModel] = inputs.EmptyQuery


_APPROVAL = "/approvals/{approval_id}"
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


OPERATIONS = [
    Operation("POST", "/runs", routes.run, inputs.RunBody, replies.RunReply),
    Operation("POST", "/runs/stream", routes.stream_run, inputs.RunBody, None),
    Operation("GET", "/sessions", routes.list_sessions, inputs.ListQuery, replies.SessionList),
    Operation(
        "GET",
        "/sessions/{session_id:path}",
        routes.read_session,
        inputs.SessionQuery,
        replies.SessionPage,
    ),
    Operation(
        "GET", "/approvals", routes.list_approvals, inputs.ApprovalQuery, replies.ApprovalList
    ),
    Operation(
        "POST",
        _APPROVAL,
        routes.decide,
        inputs.DecisionBody,
        replies.DecisionReply,
    ),
    Operation(
        "POST", f"{_APPROVAL}/confirm", routes.confirm_request, inputs.EmptyBody, replies.RunReply
    ),
    Operation(
        "POST", f"{_APPROVAL}/resolve", routes.resolve_request, inputs.ResultBody, replies.RunReply
    ),
    Operation(
        "POST", f"{_APPROVAL}/withdraw", routes.withdraw_request, inputs.EmptyBody, replies.Done
    ),
    Operation("POST", "/ag-ui", ag_ui, RunAgentInput, None),
    Operation("GET", "/me", conversations.me, inputs.EmptyQuery, replies.Me),
    Operation(
        "GET",
        "/conversations",
        conversations.list_conversations,
        inputs.ConversationsQuery,
        replies.ConversationList,
    ),
    _user_action("messages", conversations.send, inputs.MessageBody, replies.Accepted, status=202),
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
