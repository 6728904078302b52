"""Asks again without strict mode, or without cache breakpoints, when a server refuses them.

Vendors have limits on strict schemas that they do not publish, and gateways refuse fields that
they do not know. Neither option is needed: arguments and answers are validated locally.
"""

import contextlib
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import replace
from typing import Any, Protocol, cast

from shirube.providers.encoding import dumps
from shirube.providers.failures import OptionRefused
from shirube.providers.protocol import ModelReply, ModelRequest, Provider, Schema
from shirube.providers.wire import Outgoing

_MOST_SCHEMAS = 10_000
_NOTES = {
    "strict": "sent without strict mode, which the server refused for these schemas",
    "cache_ttl": "sent without cache breakpoints, which the server refused",
}


class _Transport(Provider, Protocol):
    def encode(self, request: ModelRequest, stream: bool) -> Outgoing: ...


class Downgrading:
    """Calls one model on one server. What it had to give up stays off in later requests.

    An option is remembered as refused only once the request has succeeded without it.
    """

    def __init__(self, transport: _Transport) -> None:
        self._transport = transport
        self._refused_schemas: set[bytes] = set()
        self._refuses_breakpoints = False

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the whole reply."""
        changes = self._known(request)
        while True:
            try:
                reply = await self._transport.complete(_changed(request, changes))
            except OptionRefused as refusal:
                if not self._give_up(refusal, request, changes):
                    raise
            else:
                return self._succeeded(reply, request, changes) if changes else reply

    async def stream(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        """Yield each piece of text as it comes, and last the whole reply."""
        changes, spoke = self._known(request), False
        while True:
            items = self._transport.stream(_changed(request, changes))
            try:
                async with contextlib.aclosing(cast("AsyncGenerator[Any, None]", items)):
                    async for item in items:
                        if changes and isinstance(item, ModelReply):
                            item = self._succeeded(item, request, changes)
                        spoke = True
                        yield item
                return
            except OptionRefused as refusal:
                if spoke or not self._give_up(refusal, request, changes):
                    raise

    def _known(self, request: ModelRequest) -> dict[str, Any]:
        changes: dict[str, Any] = {"cache_ttl": 0} if self._refuses_breakpoints else {}
        refused = self._refused_schemas if request.settings.strict is None else None
        if refused and not refused.isdisjoint(_digests(request)):
            changes["strict"] = False
        return changes

    def _give_up(
        self, refusal: OptionRefused, request: ModelRequest, changes: dict[str, Any]
    ) -> bool:
        """Add the refused option to `changes`. False if a request without it would be the same."""
        if refusal.option == "strict" and request.settings.strict:
            return False
        sent = self._transport.encode(_changed(request, changes), False).body
        changes[refusal.option] = False if refusal.option == "strict" else 0
        return self._transport.encode(_changed(request, changes), False).body != sent

    def _succeeded(
        self, reply: ModelReply, request: ModelRequest, changes: dict[str, Any]
    ) -> ModelReply:
        self._refuses_breakpoints |= "cache_ttl" in changes
        if "strict" in changes and self._refused_schemas.isdisjoint(digests := _digests(request)):
            if len(self._refused_schemas) > _MOST_SCHEMAS:
                self._refused_schemas.clear()
            self._refused_schemas.update(digests)
        return replace(reply, notes=(*reply.notes, *(_NOTES[option] for option in changes)))


def _changed(request: ModelRequest, changes: dict[str, Any]) -> ModelRequest:
    return replace(request, settings=replace(request.settings, **changes)) if changes else request


def _digests(request: ModelRequest) -> list[bytes]:
    """Schemas are known by their content, since a toolset may build them anew for each run."""
    return [_digest(schema) for schema in (*request.tools, request.output) if schema]


def _digest(schema: Schema) -> bytes:
    if "digest" not in schema._memo:
        schema._memo["digest"] = hashlib.sha256(dumps([schema.name, schema.parameters])).digest()
    digest: bytes = schema._memo["digest"]
    return digest
