"""An index's documents and their problems, a trial search, and the questions left unanswered."""

from dataclasses import asdict

from aiohttp import web
from pydantic import Field

from shirube.knowledge import Knowledge, find_gaps
from shirube.store.knowledge import base_names
from shirube.studio.background import shielded
from shirube.studio.context import StudioContext
from shirube.studio.http import Parameters, Refusal, read, reply
from shirube.studio.tenants import context_of

routes = web.RouteTableDef()

_MOST_DOCUMENTS = 200
_MOST_GAPS = 100
_MOST_RUNS = 5  # Of each gap.


class _Index(Parameters):
    name: str | None = None


class _Documents(_Index):
    containing: str = ""


class _Search(_Index):
    query: str = Field(min_length=1)
    audience: tuple[str, ...] = ()


@routes.get("/api/knowledge")
async def list_documents(request: web.Request) -> web.Response:
    """Those with a problem come first."""
    asked, indexes = await read(request, _Documents), await _indexes(context_of(request))
    if not indexes:
        return reply({"names": []})
    knowledge, words = _choose(indexes, asked), asked.containing.strip().casefold()
    documents = [*(await knowledge._base.entries()).values()]
    matching = [it for it in documents if words in f"{it.source}\n{it.title}".casefold()]
    matching.sort(key=lambda it: (not it.problem, it.source))
    fields = ("source", "title", "problem", "passages", "restricted")
    return reply(
        {
            "names": [*indexes],
            "name": knowledge.name,
            "can_sync": knowledge.path is not None,
            "document_count": len(documents),
            "passage_count": sum(it.passages for it in documents),
            "problem_count": sum(bool(it.problem) for it in documents),
            "documents": [{n: getattr(it, n) for n in fields} for it in matching[:_MOST_DOCUMENTS]],
            "more": len(matching) > _MOST_DOCUMENTS,
        }
    )


@routes.post("/api/knowledge/sync")
async def sync(request: web.Request) -> web.Response:
    knowledge = _choose(await _indexes(context_of(request)), await read(request, _Index))
    return reply(asdict(await shielded(request, knowledge.sync())))


@routes.post("/api/knowledge/search")
async def search(request: web.Request) -> web.Response:
    asked = await read(request, _Search)
    knowledge = _choose(await _indexes(context_of(request)), asked)
    found = await knowledge.search(asked.query, audience=asked.audience)
    return reply({"passages": [*map(asdict, found)]})


@routes.get("/api/knowledge/gaps")
async def list_gaps(request: web.Request) -> web.Response:
    studio = context_of(request)
    gaps = await find_gaps(studio.store, agent=studio.agent.name if studio.agent else None)
    shown = [
        asdict(gap) | {"asked": len(gap.run_ids), "run_ids": gap.run_ids[:_MOST_RUNS]}
        for gap in gaps[:_MOST_GAPS]
    ]
    return reply({"gaps": shown, "more": len(gaps) > _MOST_GAPS})


async def _indexes(studio: StudioContext) -> dict[str, Knowledge]:
    """By name: those of the agent and its specialists, or all that a store alone holds."""
    if studio.agent is None:
        names = await base_names(studio.store._db)
        return {name: Knowledge(store=studio.store, name=name) for name in names}
    agents = studio.agent._spec.involved()
    found = [it.knowledge._for_store(studio.store) for it in agents if it.knowledge]
    return {knowledge.name: knowledge for knowledge in found}


def _choose(indexes: dict[str, Knowledge], asked: _Index) -> Knowledge:
    if (knowledge := indexes.get(asked.name or next(iter(indexes), ""))) is None:
        raise Refusal(404, "There is no such knowledge here.")
    return knowledge
