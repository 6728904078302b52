"""A session's history, and turns and decisions streamed as lines of JSON.

These routes are for scripts. The page uses those of `conversations.py`.
"""

import contextlib
import uuid
from typing import Any

from aiohttp import web

from shirube._observers import log
from shirube.agent.stream import RunStream
from shirube.errors import ShirubeError, error_to_dict
from shirube.events import RunFailed
from shirube.history import mark
from shirube.messages import Message
from shirube.store.encoding import to_json
from shirube.studio.approvals import request_to_json
from shirube.studio.background import cancelled_with, shielded
from shirube.studio.http import Parameters, read, reply
from shirube.studio.tenants import context_of

routes = web.RouteTableDef()

_MOST_MESSAGES = 200


class _Session(Parameters):
    user_id: str | None = None
    session_id: str


class _Prompt(_Session):
    prompt: str


class _Decision(Parameters):
    id: str
    approved: bool
    reason: str | None = None


@routes.get("/api/chat")
async def history(request: web.Request) -> web.Response:
    studio, asked = context_of(request), await read(request, _Session)
    sessions = await studio.store.sessions.list(asked.user_id)
    length = next((each.length for each in sessions if each.id == asked.session_id), 0)
    start = max(0, length - _MOST_MESSAGES)
    messages = await studio.store.sessions.read(asked.user_id, asked.session_id, start)
    pending = await studio.needs_agent().pending_approvals(**asked.model_dump())
    return reply(
        {
            "sessions": [each.id for each in sessions[:50]],
            "earlier": start,
            "messages": [*map(_message_to_json, messages)],
            # With no user, the filter matches every user's session of this name.
            "pending": [request_to_json(each) for each in pending if each.user_id == asked.user_id],
        }
    )


@routes.post("/api/chat")
async def send_prompt(request: web.Request) -> web.StreamResponse:
    studio, asked = context_of(request), await read(request, _Prompt)
    events = studio.needs_agent().run_stream(
        asked.prompt,
        user_id=asked.user_id,
        session_id=asked.session_id,
        deps=studio.deps,
        approval="defer",
        # A store in memory records only the runs that are given an id.
        run_id=None if studio.store.persistent else f"run_{uuid.uuid4().hex}",
    )
    return await cancelled_with(request, _relay(request, events))


@routes.post("/api/decide")
async def decide(request: web.Request) -> web.StreamResponse:
    studio, decision = context_of(request), await read(request, _Decision)
    events = studio.needs_agent().decide_stream(
        decision.id,
        decision.approved,
        by="studio",
        reason=decision.reason or None,
        **studio.decision_options,
    )
    return await shielded(request, _relay(request, events))


async def _relay(request: web.Request, events: RunStream) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})

    async def send(data: dict[str, Any]) -> None:
        with contextlib.suppress(ConnectionError):  # A turn is stopped by cancellation instead.
            await response.prepare(request)
            await response.write(to_json(data).encode() + b"\n")

    try:
        async with events:
            async for event in events:
                if not isinstance(event, RunFailed):  # Some failures come before any event.
                    await send(event.to_dict())
    except Exception as error:
        if not isinstance(error, ShirubeError):
            log.exception("A run in the studio failed.")
        await send({"type": RunFailed.type, "error": error_to_dict(error)})
    return response


def _message_to_json(message: Message) -> dict[str, Any]:
    marks = ("status", "handoff", "notice", "repair", "final")
    return {
        "role": message.role,
        "text": message.text,
        "agent": message.agent,
        "run_id": message.run_id,
        "name": message.name,
        "call_id": message.tool_call_id,
        "calls": [
            {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.tool_calls
        ],
        **{name: mark(message, name) for name in marks},
    }
