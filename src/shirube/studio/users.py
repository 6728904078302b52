"""One user: what is remembered, what a prompt would recall, their graph, and forgetting them."""

import heapq
from dataclasses import asdict
from typing import Any

from aiohttp import web
from pydantic import Field

from shirube.graph import Fact
from shirube.memory import LocalMemory, MemoryHit
from shirube.memory.recall import recall
from shirube.store.records import Owner
from shirube.studio.context import SUBJECT
from shirube.studio.http import Parameters, read, reply

routes = web.RouteTableDef()

_MOST_USERS = 100
_MOST_NOTES = 200
_MOST_SESSIONS = 50
_MOST_FACTS = 1000
_SOURCE_CHARS = 1000


class _Search(Parameters):
    prefix: str = ""


class _User(Parameters):
    user_id: str = Field(min_length=1)


class _Prompt(_User):
    prompt: str = Field(min_length=1)


@routes.get("/api/users")
async def list_users(request: web.Request) -> web.Response:
    subject, prefix = request.app[SUBJECT], (await read(request, _Search)).prefix
    found: set[str] = set()
    for store in subject.stores:
        found.update(await store.users(_MOST_USERS + 1, prefix))
    return reply({"users": sorted(found)[:_MOST_USERS], "more": len(found) > _MOST_USERS})


@routes.get("/api/user")
async def show_user(request: web.Request) -> web.Response:
    subject, user_id = request.app[SUBJECT], (await read(request, _User)).user_id
    memory, graph = subject.memory, subject.graph
    sessions = await subject.store.sessions.list(user_id)
    facts = await graph.facts(user_id, history=True) if graph else []
    strongest = heapq.nlargest(_MOST_FACTS, facts, lambda f: (not f.ended_at, f.confidence))
    notes = None  # Only the built-in memory can be listed.
    if isinstance(memory, LocalMemory):
        notes = await memory.notes(user_id=user_id, limit=_MOST_NOTES + 1)
    # A program may add to either directly, with text that no guardrail has seen.
    texts = {text for fact in strongest for text in (fact.subject, fact.object, fact.source)}
    texts.update(note.text for note in notes or ())
    masked = {text: await subject.masked(text, Owner(user_id)) for text in texts}
    return reply(
        {
            "has_memory": memory is not None,
            "has_graph": graph is not None,
            "sessions": [each._asdict() for each in sessions[:_MOST_SESSIONS]],
            "session_count": len(sessions),
            "notes": notes and [_note_to_json(note, masked) for note in notes[:_MOST_NOTES]],
            "more_notes": len(notes or ()) > _MOST_NOTES,
            "facts": [_fact_to_json(fact, masked) for fact in strongest],
            "more_facts": len(facts) > _MOST_FACTS,
        }
    )


@routes.post("/api/recall")
async def show_recall(request: web.Request) -> web.Response:
    """The blocks that this prompt would bring into a new session. Nothing is stored."""
    subject, asked = request.app[SUBJECT], await read(request, _Prompt)
    user_id, blocks = asked.user_id, {"memory": "", "graph": ""}
    query = await subject.masked(asked.prompt, Owner(user_id))
    if subject.memory:
        recalled = await recall(subject.memory, query=query, user_id=user_id, window=())
        blocks["memory"] = recalled.text
    if subject.graph:
        blocks["graph"] = await subject.graph.context_for(query, user_id)
    # As in a run: a memory that others write to may hold what no guardrail has seen.
    return reply({name: await subject.masked(t, Owner(user_id)) for name, t in blocks.items()})


@routes.post("/api/forget")
async def forget(request: web.Request) -> web.Response:
    await request.app[SUBJECT].forget((await read(request, _User)).user_id)
    return reply({})


def _note_to_json(note: MemoryHit, masked: dict[str, str]) -> dict[str, Any]:
    said_at = note.created_at and note.created_at.timestamp()
    return {"text": masked[note.text], "said_at": said_at}


def _fact_to_json(fact: Fact, masked: dict[str, str]) -> dict[str, Any]:
    return asdict(fact) | {
        "subject": masked[fact.subject],
        "object": masked[fact.object],
        "said_at": fact.said_at.timestamp(),
        "ended_at": fact.ended_at and fact.ended_at.timestamp(),
        "source": masked[fact.source][:_SOURCE_CHARS],
    }
