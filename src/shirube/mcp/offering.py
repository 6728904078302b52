"""The MCP server for a set of tools: listing, calling, and asking for approval.

Before revision 2026-07-28 a server asks its question in the middle of a request. From then on it
answers with the question, and the client repeats the request with the reply. Here the call waits in
memory between the two, under a ticket that is good once, so nothing before the question runs twice
and no approval can be replayed.
"""

import asyncio
import secrets
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from shirube.context import RunContext
from shirube.guardrails.config import GuardrailConfig
from shirube.mcp.served_call import ServedCall
from shirube.mcp.served_results import refusal
from shirube.runtime.toolsets import as_it_is_now
from shirube.tools import Tool

PATIENCE = 600.0  # Seconds for a person to answer.
MOST_WAITING = 1000
_YES_OR_NO: dict[str, Any] = {"type": "object", "properties": {}}  # The buttons say it all.
_STALE = "This approval has expired, was already used, or is for another call. It allows nothing."


class _Waiting(NamedTuple):
    call: ServedCall
    request: tuple[str, dict[str, Any]]
    expiry: asyncio.TimerHandle


class Offering:
    """A context manager that gives the server, and on leaving cancels the calls that still wait."""

    def __init__(
        self, name: str, tools: Sequence[Tool], rails: GuardrailConfig, context: RunContext
    ) -> None:
        self._name, self._rails, self._context = name, rails, context
        self._tools = {tool.name: tool for tool in tools}
        self._scope = secrets.token_hex(12)
        self._waiting: dict[str, _Waiting] = {}

    def __enter__(self) -> Server:
        return Server(
            self._name,
            version=version("shirube-ai"),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    def __exit__(self, *_: object) -> None:
        for ticket in list(self._waiting):
            self._give_up(ticket)

    async def _list(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_declare(tool) for tool in self._tools.values()])

    async def _call(
        self, ctx: ServerRequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        call = self._start(ctx, params) if params.request_state is None else self._resume(params)
        if call is None:
            return refusal(_STALE)
        try:
            while isinstance(step := await call.advance(), str):
                if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    return self._suspend(call, params, step)
                call.answer(await _elicit(ctx, step))
        except BaseException:
            call.cancel()
            raise
        return step

    def _start(self, ctx: ServerRequestContext, params: types.CallToolRequestParams) -> ServedCall:
        if params.name not in self._tools:
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool {params.name[:100]!r}.")
        session = ctx.request.headers.get("mcp-session-id", "") if ctx.request else ""
        return ServedCall(
            self._tools[params.name],
            params.arguments or {},
            self._rails,
            self._context,
            scope=self._scope + session,
            can_ask=_can_ask(ctx),
        )

    def _suspend(
        self, call: ServedCall, params: types.CallToolRequestParams, question: str
    ) -> types.InputRequiredResult:
        if len(self._waiting) >= MOST_WAITING:
            self._give_up(next(iter(self._waiting)))
        ticket = secrets.token_urlsafe(24)
        expiry = asyncio.get_running_loop().call_later(PATIENCE, self._give_up, ticket)
        self._waiting[ticket] = _Waiting(call, (params.name, params.arguments or {}), expiry)
        form = types.ElicitRequestFormParams(message=question, requested_schema=_YES_OR_NO)
        return types.InputRequiredResult(
            input_requests={"approval": types.ElicitRequest(params=form)}, request_state=ticket
        )

    def _resume(self, params: types.CallToolRequestParams) -> ServedCall | None:
        ticket = params.request_state or ""
        waiting = self._waiting.get(ticket)
        if not waiting or waiting.request != (params.name, params.arguments or {}):
            return None
        self._waiting.pop(ticket).expiry.cancel()
        reply = (params.input_responses or {}).get("approval")
        waiting.call.answer(isinstance(reply, types.ElicitResult) and reply.action == "accept")
        return waiting.call

    def _give_up(self, ticket: str) -> None:
        waiting = self._waiting.pop(ticket)
        waiting.expiry.cancel()
        waiting.call.cancel()


def _declare(tool: Tool) -> types.Tool:
    read_only = as_it_is_now(tool).read_only
    return types.Tool(
        name=tool.name,
        description=tool.description or tool.name,
        input_schema=dict(tool.parameters),
        annotations=types.ToolAnnotations(
            read_only_hint=read_only, idempotent_hint=tool.idempotent
        ),
    )


def _can_ask(ctx: ServerRequestContext) -> bool:
    capabilities = ctx.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)


async def _elicit(ctx: ServerRequestContext, question: str) -> bool:
    try:
        async with asyncio.timeout(PATIENCE):
            reply = await ctx.session.elicit_form(question, _YES_OR_NO, ctx.request_id)
    except (MCPError, TimeoutError, ValueError):
        return False
    return reply.action == "accept"
