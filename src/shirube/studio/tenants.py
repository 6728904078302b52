"""Which tenant a request is about. Each is opened when it is first asked for."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler

from shirube.studio.context import StudioContext
from shirube.studio.http import Refusal, header_text, reply

routes = web.RouteTableDef()

_TENANT_HEADER = "X-Studio-Tenant"


class Tenants:
    """The contexts of a store and of its tenants. The store's own is under `None`."""

    def __init__(self, root: StudioContext) -> None:
        self.contexts: dict[str | None, StudioContext] = {None: root}
        self._opening = asyncio.Lock()
        self._opened = contextlib.AsyncExitStack()

    async def names(self) -> list[str]:
        store = self.contexts[None].store
        return [] if store.tenant_name else await store.tenants()

    async def open(self, name: str) -> None:
        async with self._opening:
            if name in self.contexts:
                return
            if name not in await self.names():
                raise Refusal(404, f"This store has no tenant {name!r}. Choose another.")
            context = self.contexts[None].in_tenant(name)
            await self._opened.enter_async_context(context.opened())
            self.contexts[name] = context

    async def lifetime(self, app: web.Application) -> AsyncIterator[None]:
        async with self._opened:
            yield


TENANTS = web.AppKey("tenants", Tenants)


@web.middleware
async def open_tenant(request: web.Request, handler: Handler) -> web.StreamResponse:
    tenants, name = request.app[TENANTS], header_text(request, _TENANT_HEADER)
    if name and name not in tenants.contexts:
        await tenants.open(name)
    return await handler(request)


def context_of(request: web.Request) -> StudioContext:
    return request.app[TENANTS].contexts[header_text(request, _TENANT_HEADER)]


@routes.get("/api/tenants")
async def list_tenants(request: web.Request) -> web.Response:
    return reply({"tenants": await request.app[TENANTS].names()})
