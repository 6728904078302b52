"""Offers a model a few of an agent's many tools, and a tool that finds the rest."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shirube._concurrency import off_loop
from shirube._observers import log_failure
from shirube._options import check_number
from shirube.context import RunContext
from shirube.errors import ConfigError, ToolError
from shirube.history import last_exchange
from shirube.middleware.types import ModelCall
from shirube.search import bm25, terms, vectors
from shirube.search.embedder import Embed, Embedder
from shirube.search.index import Index
from shirube.search.query import Query
from shirube.search.words import split_names
from shirube.tools.definition import Tool, built_in

OFFERED_KEY = "shirube.tools"  # In `ctx.state`: by agent, the names on offer, oldest first.
TOOL_NAME = "search_tools"

_NAME_WEIGHT, _PARAMETER_WEIGHT = 3, 0.5
_MEANING = 3.0  # Against words, whose best match scores 1. A description is too short for them.
_BY_MEANING = 100
_FOUND_AT_ONCE = 5
_MOST_OFFERED = 3  # Times the limit.
# A later prompt changes the set only if that lacks a tool that scores this share of the best.
_NEEDED = 0.8
_CATALOGS_KEPT = 8
_MAX_DEPTH = 4


class ToolSearch:
    """Sends only the tools that suit the prompt, and `search_tools`, with which to find others.

    A tool stays on offer once it has been, so that the vendor's prompt cache keeps hitting.
    Handoffs, and the tools that Shirube's own options add, are always offered.

    Args:
        limit: How many tools the first call offers. An agent with no more is left as it is.
        always: Tools, or their names, to offer besides those.
        embedder: Adds search by meaning, as on `Knowledge`.
    """

    _tool_names = (TOOL_NAME,)

    def __init__(
        self,
        limit: int = 10,
        always: Collection[str | Tool | Any] = (),
        embedder: Embed | str | os.PathLike[str] | None = None,
    ) -> None:
        check_number("limit", limit, least=1, whole=True)
        if isinstance(always, str) or not isinstance(always, Collection):
            raise ConfigError(f"always takes a list of tools or of their names, not {always!r}.")
        self._limit = limit
        self._always = {_name_of(each) for each in always}
        self._embedder = None if embedder is None else Embedder(embedder, ToolError)
        self._catalogs: dict[tuple[tuple[str, str], ...], _Catalog] = {}
        self._vectors: dict[str, bytes] = {}
        self._tool = built_in(self._search_tools, TOOL_NAME)

    async def prepare(self, ctx: RunContext, call: ModelCall) -> ModelCall:
        if any(each._built_in and each.name == TOOL_NAME for each in call.tools):
            return call  # The entry agent's has chosen, and only it knows the tools left out.
        always = {*self._always, call.settings.tool_choice}
        fixed = [each for each in call.tools if each._built_in or each.name in always]
        rest = {each.name: each for each in call.tools if each not in fixed}
        if len(rest) <= self._limit:
            return call
        scratch = ctx.run.scratch
        scratch[self] = catalog = await self._catalog([*rest.values()])
        offered, start = self._offered(ctx), last_exchange(call.messages)
        if (key := (self, ctx.agent_name, ctx.run.prompt)) not in scratch:
            scratch[key] = True
            query = Query.parse(ctx.run.prompt, call.messages[:start])
            with ctx.run.trace("tools.search", tools=len(rest)) as trace:
                self._choose(offered, await self._scores(ctx, catalog, query))
                trace.data["offered"] = len(offered)
        # What this exchange has used is never lost, even if the state was not saved with it.
        used = (each.name for message in call.messages[start:] for each in message.tool_calls)
        _extend(offered, [name for name in used if name in rest])
        chosen = (rest[name] for name in offered if name in rest)
        return replace(call, tools=(*fixed, self._tool, *chosen))

    async def _search_tools(self, query: str, ctx: RunContext) -> list[dict[str, str]] | str:
        """Find more tools. There are many besides these: search before you say that you cannot.

        Args:
            query: What the tool should do, or its name.
        """
        catalog: _Catalog = ctx.run.scratch[self]
        names = _ranked(await self._scores(ctx, catalog, Query.parse(query)))[:_FOUND_AT_ONCE]
        _extend(self._offered(ctx), names)
        found = [{"name": name, "description": catalog.descriptions[name][:200]} for name in names]
        return found or "No tool was found. Try other words."

    def _offered(self, ctx: RunContext) -> list[str]:
        offered: list[str] = ctx.state.setdefault(OFFERED_KEY, {}).setdefault(ctx.agent_name, [])
        return offered

    def _choose(self, offered: list[str], scores: Mapping[str, float]) -> None:
        best = _ranked(scores)[: self._limit]
        if any(scores[name] >= _NEEDED * scores[best[0]] for name in best if name not in offered):
            if len({*offered, *best}) > _MOST_OFFERED * self._limit:
                del offered[: -self._limit]  # Much at once, since each cut loses the cache.
            _extend(offered, best)

    async def _catalog(self, tools: Sequence[Tool]) -> "_Catalog":
        key = tuple((each.name, each.description) for each in tools)
        if (catalog := self._catalogs.get(key)) is None:
            catalog = await off_loop(_Catalog, tools)
            self._catalogs = dict([*self._catalogs.items(), (key, catalog)][-_CATALOGS_KEPT:])
        return catalog

    async def _scores(self, ctx: RunContext, catalog: "_Catalog", query: Query) -> dict[str, float]:
        weights = dict.fromkeys(terms(split_names(query.text)), 1.0)
        scores = bm25.scaled(catalog.index.scores(query.weights | weights))
        if self._embedder and query.text.strip():
            try:
                for number, near in (await self._closeness(self._embedder, catalog, query)).items():
                    scores[number] = scores.get(number, 0) + _MEANING * near
            except ToolError as error:
                log_failure("Tools are searched by their words alone.", error, ctx.run.mask)
        return {catalog.names[number]: score for number, score in scores.items()}

    async def _closeness(
        self, embedder: Embedder, catalog: "_Catalog", query: Query
    ) -> dict[int, float]:
        known = dict(self._vectors)
        if missing := [text for text in catalog.texts if text not in known]:
            known.update(zip(missing, map(vectors.pack, await embedder(missing)), strict=True))
            in_use = {text for each in self._catalogs.values() for text in each.texts}
            self._vectors = {text: known[text] for text in in_use & known.keys()}
        wanted = await embedder.of_query(query)
        cosines = await off_loop(
            lambda: {n: vectors.cosine(wanted, known[text]) for n, text in enumerate(catalog.texts)}
        )
        return vectors.closeness(cosines, _BY_MEANING)


class _Catalog:
    """Some tools, ready to be searched."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self.names = [each.name for each in tools]
        self.descriptions = {each.name: each.description for each in tools}
        self.texts = [f"{split_names(each.name)}: {each.description}" for each in tools]
        self.index = Index([*map(_weighted_terms, tools)])


def _weighted_terms(each: Tool) -> dict[str, float]:
    counts: dict[str, float] = {}
    for text, weight in (
        (split_names(each.name), _NAME_WEIGHT),
        (each.description, 1),
        (" ".join(_words_of(each.parameters, _MAX_DEPTH)), _PARAMETER_WEIGHT),
    ):
        for term, times in Counter(terms(text)).items():
            counts[term] = counts.get(term, 0) + weight * times
    return counts


def _words_of(schema: object, depth: int) -> Iterator[str]:
    """The names, descriptions and allowed values of a schema's fields."""
    if not (isinstance(schema, Mapping) and depth):
        return
    yield from map(str, (schema.get("description", ""), *(schema.get("enum") or ())))
    for name, field in (*schema.get("properties", {}).items(), *schema.get("$defs", {}).items()):
        yield split_names(name)
        yield from _words_of(field, depth - 1)
    yield from _words_of(schema.get("items"), depth - 1)


def _ranked(scores: Mapping[str, float]) -> list[str]:
    return sorted(scores, key=lambda name: (-scores[name], name))


def _extend(offered: list[str], names: Sequence[str]) -> None:
    offered += [name for name in dict.fromkeys(names) if name not in offered]


def _name_of(given: object) -> str:
    name = given if isinstance(given, str) else getattr(given, "name", None)
    name = name or getattr(given, "__name__", None)
    if not isinstance(name, str):
        raise ConfigError(f"always takes tools or their names, not {given!r}.")
    return name
