"""One user: what is remembered, what a prompt would recall, their graph, and forgetting them."""

import heapq
from dataclasses import asdict
from typing import Any

from aiohttp import web
from pydantic import Field

from shirube.graph import Fact
from shirube.memory import LocalMemory, MemoryHit
from shirube.memory.recall import recall
from shirube.memory.sentences import sentences
from shirube.search import terms
from shirube.store.notes import Notes
from shirube.store.records import Owner
from shirube.studio.http import Parameters, Refusal, read, reply
from shirube.studio.queries import titled_sessions
from shirube.studio.tenants import context_of

routes = web.RouteTableDef()

_MOST_USERS = 100
_MOST_NOTES = 200
_MOST_SESSIONS = 50
_PAGE = 20
_MOST_FACTS = 1000
_SOURCE_CHARS = 1000


class _Search(Parameters):
    prefix: str = ""


class _User(Parameters):
    user_id: str = Field(min_length=1)


class _Profile(_User):
    facts: str = ""
    past: bool = True


class _Sessions(Parameters):
    user_id: str | None = None
    page: int = Field(0, ge=0, le=10**9)


class _Note(_User):
    id: str


class _Prompt(_User):
    prompt: str = Field(min_length=1)


@routes.get("/api/users")
async def list_users(request: web.Request) -> web.Response:
    studio, prefix = context_of(request), (await read(request, _Search)).prefix
    found: set[str] = set()
    for store in studio.stores:
        found.update(await store.users(_MOST_USERS + 1, prefix))
    return reply({"users": sorted(found)[:_MOST_USERS], "more": len(found) > _MOST_USERS})


@routes.get("/api/user")
async def show_user(request: web.Request) -> web.Response:
    """`facts` is text that a fact must hold. It is looked for among all of them."""
    studio, asked = context_of(request), await read(request, _Profile)
    memory, graph, user_id = studio.memory, studio.graph, asked.user_id
    sessions = await studio.store.sessions.list(user_id)
    known = await graph.facts(user_id, history=True) if graph else []
    facts = [fact for fact in known if _matches(fact, asked)]
    strongest = heapq.nlargest(_MOST_FACTS, facts, lambda f: (not f.ended_at, f.confidence))
    notes, runs = None, dict[str, str]()  # Only the built-in memory can be listed.
    if isinstance(memory, LocalMemory):
        notes = await memory.notes(user_id=user_id, limit=_MOST_NOTES + 1)
        runs = await Notes(memory.store._db, user_id).runs_of([note.id or "" for note in notes])
    # A program may add to either directly, with text that no guardrail has seen.
    texts = {text for fact in strongest for text in (fact.subject, fact.object, fact.source)}
    texts.update(note.text for note in notes or ())
    masked = {text: await studio.masked(text, Owner(user_id)) for text in texts}
    return reply(
        {
            "has_memory": memory is not None,
            "has_graph": graph is not None,
            "sessions": [each._asdict() for each in sessions[:_MOST_SESSIONS]],
            "session_count": len(sessions),
            "notes": notes and [_note_to_json(note, masked, runs) for note in notes[:_MOST_NOTES]],
            "more_notes": len(notes or ()) > _MOST_NOTES,
            "facts": [_fact_to_json(fact, masked) for fact in strongest],
            "fact_count": len(known),
            "more_facts": len(facts) > _MOST_FACTS,
        }
    )


@routes.get("/api/sessions")
async def list_sessions(request: web.Request) -> web.Response:
    studio, asked = context_of(request), await read(request, _Sessions)
    found = await titled_sessions(studio.store._db, asked.user_id, asked.page * _PAGE, _PAGE + 1)
    return reply({"sessions": found[:_PAGE], "more": len(found) > _PAGE})


@routes.post("/api/delete-note")
async def delete_note(request: web.Request) -> web.Response:
    memory, asked = context_of(request).memory, await read(request, _Note)
    if not isinstance(memory, LocalMemory):
        raise Refusal(400, "Only the built-in memory's notes can be deleted here.")
    return reply({"deleted": await memory.delete(asked.id, user_id=asked.user_id)})


@routes.post("/api/recall")
async def show_recall(request: web.Request) -> web.Response:
    """The blocks that this prompt would bring into a new session. Nothing is stored."""
    studio, asked = context_of(request), await read(request, _Prompt)
    user_id, blocks = asked.user_id, {"memory": "", "graph": ""}
    query = await studio.masked(asked.prompt, Owner(user_id))
    if studio.memory:
        recalled = await recall(studio.memory, query=query, user_id=user_id, window=())
        blocks["memory"] = recalled.text
    if studio.graph:
        blocks["graph"] = await studio.graph.context_for(query, user_id)
    # As in a run: a memory that others write to may hold what no guardrail has seen.
    return reply({name: await studio.masked(t, Owner(user_id)) for name, t in blocks.items()})


@routes.post("/api/forget")
async def forget(request: web.Request) -> web.Response:
    await context_of(request).forget((await read(request, _User)).user_id)
    return reply({})


def _note_to_json(note: MemoryHit, masked: dict[str, str], runs: dict[str, str]) -> dict[str, Any]:
    said_at = note.created_at and note.created_at.timestamp()
    return {
        "id": note.id,
        "text": masked[note.text],
        "said_at": said_at,
        "run_id": runs.get(note.id or ""),
    }


def _fact_to_json(fact: Fact, masked: dict[str, str]) -> dict[str, Any]:
    return asdict(fact) | {
        "subject": masked[fact.subject],
        "object": masked[fact.object],
        "said_at": fact.said_at.timestamp(),
        "ended_at": fact.ended_at and fact.ended_at.timestamp(),
        "source": _quote(masked[fact.source], masked[fact.subject], masked[fact.object]),
    }


def _matches(fact: Fact, asked: _Profile) -> bool:
    said = f"{fact.subject} {fact.relation.replace('_', ' ')} {fact.object}".casefold()
    return (asked.past or not fact.ended_at) and " ".join(asked.facts.casefold().split()) in said


def _quote(source: str, subject: str, object: str) -> str:
    """The sentence that names most of a fact, and of two alike the later."""
    wanted, also = set(terms(object)), set(terms(subject))

    def fit(sentence: str) -> tuple[bool, int, int]:
        found = set(terms(sentence))
        return object.casefold() in sentence.casefold(), len(wanted & found), len(also & found)

    best = max(reversed(sentences(source)), key=fit, default="")
    best = (best if any(fit(best)) else source).strip()
    start = max(0, best.lower().find(object.lower()) - _SOURCE_CHARS // 2)
    end = start + _SOURCE_CHARS
    return "…" * (start > 0) + best[start:end] + "…" * (end < len(best))
