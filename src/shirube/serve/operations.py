"""The table of routes that need credentials. The app and its OpenAPI document are made from it."""

from ag_ui.core import RunAgentInput

from shirube.serve import chat_completions, inputs, replies, routes, vercel
from shirube.serve.agui import ag_ui
from shirube.serve.conversation_operations import CONVERSATION_OPERATIONS, Operation

_VERCEL_CHAT = "/vercel/{conversation_id:path}"
_APPROVAL = "/approvals/{approval_id}"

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
    Operation("POST", "/ag-ui", ag_ui, RunAgentInput, None, takes_files=True),
    Operation("POST", "/vercel", vercel.vercel_chat, vercel.ChatBody, None, takes_files=True),
    Operation("GET", f"{_VERCEL_CHAT}/stream", vercel.vercel_resume, vercel.ResumeQuery, None),
    Operation("POST", f"{_VERCEL_CHAT}/stop", vercel.vercel_stop, inputs.EmptyBody, replies.Done),
    Operation(
        "POST",
        "/v1/chat/completions",
        chat_completions.chat_completion,
        chat_completions.CompletionBody,
        chat_completions.Completion,
        takes_files=True,
    ),
    Operation(
        "GET",
        "/v1/models",
        chat_completions.list_models,
        inputs.EmptyQuery,
        chat_completions.ModelList,
    ),
    *CONVERSATION_OPERATIONS,
]
