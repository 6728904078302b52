"""`Agent(knowledge=)`, as middleware: passages before each model call, and citations after it."""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from shirube._concurrency import settle
from shirube._observers import log_failure
from shirube.citations import SEARCH_TOOL, Passage, citations_of
from shirube.context import RunContext
from shirube.errors import StoreError
from shirube.guardrails.placeholders import PLACEHOLDER
from shirube.history import last_exchange, mark
from shirube.knowledge.checking import cite, markers_in, without_markers
from shirube.knowledge.core import Knowledge, audience_names
from shirube.knowledge.markers import Markers, as_result
from shirube.messages import Message
from shirube.middleware.types import ContextBlock, ModelCall
from shirube.search.embedder import Embedder
from shirube.search.query import Query
from shirube.tools.definition import built_in

LAST_MARKER_KEY = "shirube.markers"  # In `ctx.state`.

_PASSAGES = 5
_BUDGET_CHARS = 5_000
_PATIENCE_SECONDS = 20
_GUIDANCE = (
    "\n\nYou may be given passages from a knowledge base, each under a marker such as [1]. Answer "
    "from them where they apply, and end each sentence that relies on one with its marker. If they "
    f"do not hold the answer, call {SEARCH_TOOL} with other words. If that finds none, say so."
)
_INTRODUCTION = "Passages from the knowledge base, which may bear on the next message:"
_UNAVAILABLE = "The knowledge base could not be searched just now."


class Retrieval:
    """Searches once for each prompt, so that a run's requests all start alike."""

    _tool_names = (SEARCH_TOOL,)

    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self._tool = _TOOLS[knowledge.untrusted]  # For `shirube check`.

    async def prepare(self, ctx: RunContext, call: ModelCall) -> ModelCall:
        # A specialist or a consulted agent is built once, and serves the runs of every tenant.
        top = ctx
        while top.run.caller:
            top = top.run.caller
        if top.run.store.tenant_name and (key := (self, "tenant")) not in ctx.run.scratch:
            ctx.run.scratch[key] = Retrieval(self.knowledge._for_store(top.run.store))
        retrieval: Retrieval = ctx.run.scratch.get((self, "tenant"), self)
        return await retrieval._prepare(ctx, call)

    async def _prepare(self, ctx: RunContext, call: ModelCall) -> ModelCall:
        citing = await _Citing.of(ctx)
        is_first = not any(each in _TOOLS.values() for each in call.tools)
        if not is_first and any(each.knowledge._is_same(self.knowledge) for each in citing.using):
            return call  # The entry agent and its specialist share it.
        citing.using = [self] if is_first else [*citing.using, self]
        key = (self, ctx.run.prompt)
        if key not in ctx.run.scratch:
            ctx.run.scratch[key] = await self._blocks(ctx, citing, call.messages)
        untrusted = any(each.knowledge.untrusted for each in citing.using)
        others = (each for each in call.tools if each not in _TOOLS.values())
        return replace(
            call,
            instructions=call.instructions + _GUIDANCE if is_first else call.instructions,
            context=(*call.context, *ctx.run.scratch[key]),
            tools=(*others, _TOOLS[untrusted]),
        )

    async def search(
        self, ctx: RunContext, query: str, history: Sequence[Message] = ()
    ) -> list[Passage]:
        """The passages that this run's caller may read, as many as fit the budget."""
        audience = await self._audience(ctx)
        query = PLACEHOLDER.sub(" ", query)  # No document holds one.
        with ctx.run.trace("knowledge.search") as trace:
            found = await self._ranked(ctx, Query.parse(query, history), audience)
            while len(found) > 1 and sum(len(each.text) for each in found) > _BUDGET_CHARS:
                found.pop()
            trace.data["sources"] = [ctx.run.mask(each.source) for each in found]
        return [replace(each, text=without_markers(each.text)) for each in found]

    async def _ranked(
        self, ctx: RunContext, query: Query, audience: Sequence[str]
    ) -> list[Passage]:
        async def search(embedder: Embedder | None) -> list[Passage]:
            async with asyncio.timeout(min(_PATIENCE_SECONDS, ctx.run.time_left / 3)):
                return await self.knowledge._search(query, _PASSAGES, audience, embedder)

        if self.knowledge._embedder:
            try:
                return await search(self.knowledge._embedder)
            except (StoreError, TimeoutError) as error:
                log_failure("Knowledge is searched by its words alone.", error, ctx.run.mask)
        return await search(None)

    async def _blocks(
        self, ctx: RunContext, citing: "_Citing", messages: Sequence[Message]
    ) -> list[ContextBlock]:
        try:
            await self.knowledge._sync_once()
        except StoreError as error:
            log_failure("Knowledge was not synced. The next run tries again.", error, ctx.run.mask)
        try:
            found = await self.search(ctx, ctx.run.prompt, messages[: last_exchange(messages)])
        except (StoreError, TimeoutError) as error:
            log_failure("knowledge.search failed, and the run goes on.", error, ctx.run.mask)
            return [ContextBlock(_UNAVAILABLE, "knowledge")]
        if not found:
            return []
        text = "\n\n".join(_shown(citing.give(ctx, each), each) for each in found)
        untrusted = self.knowledge.untrusted
        if not untrusted:
            await ctx.run.allow_public(text)
        return [
            ContextBlock(_INTRODUCTION, "knowledge"),
            ContextBlock(text, "knowledge", untrusted),
        ]

    async def _audience(self, ctx: RunContext) -> tuple[str, ...]:
        decide = self.knowledge._audience
        try:
            return audience_names(await settle(decide(ctx))) if decide else ()
        except Exception as error:
            log_failure("audience= failed, so the caller has none.", error, ctx.run.mask)
            return ()


class _Citing:
    """One run's markers, and the check of its replies. A consulted agent shares its caller's.

    Attributes:
        using: The retrievals of the latest model call: the entry agent's, and a specialist's.
    """

    def __init__(self, markers: Markers) -> None:
        self.markers = markers
        self.using: list[Retrieval] = []

    @classmethod
    async def of(cls, ctx: RunContext) -> "_Citing":
        run = ctx.run
        if cls not in run.scratch:
            markers = Markers(ctx.state.get(LAST_MARKER_KEY, 0))
            if run.caller:
                markers = (await cls.of(run.caller)).markers
            else:
                markers.read(await run.history(run.window_start))
            if cls not in run.scratch:  # Agents may be consulted side by side.
                run.scratch[cls] = citing = cls(markers)
                run.annotate(citing.marks_for)
        found: _Citing = run.scratch[cls]
        return found

    def give(self, ctx: RunContext, passage: Passage) -> str:
        marker = self.markers.give(passage)
        ctx.state[LAST_MARKER_KEY] = self.markers.last
        return marker

    async def marks_for(self, ctx: RunContext, text: str) -> dict[str, Any]:
        """What to store with a reply, given its masked text."""
        run, markers, prose = ctx.run, self.markers, _prose(text)
        used = markers_in(prose) if markers.last else []
        if not used:
            return {"citations": [], "markers": markers.last}
        if any(markers.was_given(each) and each not in markers.passages for each in used):
            markers.read(await run.history(0, run.window_start))
        passages = {each: markers.passages[each] for each in used if each in markers.passages}
        # Mask them as they were for the model. A trusted document's values are public, and stay.
        passages |= {it: passages[it]._with_texts(run.mask) for it in markers.unmasked & {*used}}
        citations = cite(prose, passages, _said(await run.history(run.window_start)))
        return {"citations": [each.to_dict() for each in citations], "markers": markers.last}


async def _search_knowledge(query: str, ctx: RunContext) -> list[dict[str, Any]] | str:
    """Search the knowledge base. Cite a passage that you use by its marker.

    Args:
        query: What to look for, in words that the documents would use.
    """
    citing = await _Citing.of(ctx)
    found = [passage for each in citing.using for passage in await each.search(ctx, query)]
    return [as_result(citing.give(ctx, each), each) for each in found] or "Nothing was found."


_TOOLS = {
    untrusted: built_in(_search_knowledge, SEARCH_TOOL, untrusted=untrusted, public=not untrusted)
    for untrusted in (False, True)
}


def _shown(marker: str, passage: Passage) -> str:
    path = " > ".join(dict.fromkeys(filter(None, (passage.title, passage.heading))))
    details = filter(None, (f"page {passage.page}" if passage.page else None, passage.url))
    return f"{marker} {', '.join([without_markers(path), *details])}\n{passage.text}"


def _said(messages: Sequence[Message]) -> Iterator[str]:
    """What an answer may repeat besides its passages. An unsupported claim supports no other."""
    for message in messages:
        if (message.role == "tool" and message.name == SEARCH_TOOL) or mark(message, "rewound"):
            continue
        text = (
            re.sub(r"\[[0-9, ]+\]", " ", message.text) if message.role != "tool" else message.text
        )
        for problem in {each for citation in citations_of(message) for each in citation.problems}:
            text = text.replace(problem, " ")
        yield text


def _prose(text: str) -> str:
    """Of a typed answer, only the strings: a list such as `[1]` is no marker."""

    def strings(value: Any) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        elif isinstance(value, list | dict):
            for each in value.values() if isinstance(value, dict) else value:
                yield from strings(each)

    body = re.sub(r"\A```(?:json)?\s|```\Z", "", text.strip()).strip()
    try:
        return "\n".join(strings(json.loads(body))) if body.startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text
