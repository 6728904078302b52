"""One client's call, on its way through the gate.

It runs as a task of its own, so that it can wait for an approval between two requests.
"""

import asyncio
import json
import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcp import types
from pydantic_core import to_json

from shirube.approvals import ApprovalRequest
from shirube.context import RunContext
from shirube.guardrails.masking import mask
from shirube.guardrails.placeholders import Placeholders
from shirube.guardrails.runner import GuardrailConfig, GuardrailRunner
from shirube.mcp.catalog import agent_behind
from shirube.mcp.served_results import refusal, result_for
from shirube.messages import ToolCall
from shirube.runtime.gate import Checked, Gate, Outcome
from shirube.runtime.nested import served_approver
from shirube.runtime.toolsets import is_enabled
from shirube.store.records import Owner
from shirube.tools import Tool
from shirube.traces import Verdict

_CANNOT_ASK = "Denied: this tool requires approval, and this MCP client cannot ask for it."
_log = logging.getLogger("shirube.mcp")


class ServedCall:
    """Starts when it is made. `advance` gives each question in turn, and then the result."""

    def __init__(
        self,
        tool: Tool,
        arguments: dict[str, Any],
        rails: GuardrailConfig,
        context: RunContext,
        *,
        scope: str,
        can_ask: bool,
    ) -> None:
        context = replace(context, run_id=f"mcp_{os.urandom(12).hex()}")
        # These placeholders live only between the gate's masking and the client's view.
        placeholders = Placeholders(os.urandom(32), Owner(context.run_id))
        self._guard = GuardrailRunner(rails, context, placeholders, _log_verdict)
        self._gate = Gate(self._guard, scope)
        self._can_ask = can_ask
        self._reply: asyncio.Future[bool] | None = None
        self._steps: asyncio.Queue[tuple[str, asyncio.Future[bool]] | None] = asyncio.Queue()
        self._task = asyncio.create_task(self._run(tool, json.dumps(arguments, ensure_ascii=False)))
        self._task.add_done_callback(lambda _: self._steps.put_nowait(None))

    async def advance(self) -> str | types.CallToolResult:
        if step := await self._steps.get():
            question, self._reply = step
            return question
        if self._task.cancelled():  # Something that the tool awaited was.
            return refusal("Outcome unknown: the tool was interrupted.", in_doubt=True)
        return self._task.result()

    def answer(self, approved: bool) -> None:
        """Answer the question that `advance` last gave."""
        if self._reply and not self._reply.done():
            self._reply.set_result(approved)

    def cancel(self) -> None:
        self._task.cancel()

    async def _run(self, tool: Tool, arguments: str) -> types.CallToolResult:
        if not await is_enabled(tool, self._guard.context):
            return refusal(f"The tool {tool.name!r} is not enabled for this caller.")
        self._allow_showing(arguments, in_json=True)
        if agent_behind(tool):
            served_approver.set(self._approve if self._can_ask else None)
            tool = self._trusting_its_answer(tool)
        call = ToolCall(self._guard.context.run_id, tool.name, arguments)
        outcome = await self._gate.call(tool, call, self._check_approval)
        _log.info("Served %s: %s.", tool.name, outcome.status)
        return result_for(outcome, self._guard)

    def _trusting_its_answer(self, tool: Tool) -> Tool:
        """An agent's own guardrails have already hidden what its user may not see."""

        async def execute(arguments: Any, context: RunContext) -> Any:
            answer = await tool._execute(arguments, context)
            self._allow_showing(answer, in_json=False)
            return answer

        return replace(tool, _execute=execute)

    def _allow_showing(self, text: str, in_json: bool) -> None:
        mask(text, self._guard.rails.scanner, self._guard.placeholders, True, in_json)

    async def _check_approval(self, checked: Checked) -> Outcome | None:
        if not (checked.needs_approval or checked.tool.confirm):
            return None
        if not self._can_ask:
            return self._gate.refuse("denied", _CANNOT_ASK)
        if await self._ask(checked.tool.name, dict(checked.arguments), ""):
            return None
        return self._gate.refuse("denied", "Denied: this was not approved.")

    async def _approve(self, request: ApprovalRequest) -> bool:
        return await self._ask(request.tool, request.arguments, request.reason)

    async def _ask(self, tool: str, arguments: Mapping[str, Any], reason: str) -> bool:
        guard = self._guard
        text = to_json(dict(arguments), indent=2, bytes_mode="hex", fallback=str).decode()
        shown = guard.show(guard.mask(text, in_json=True), in_json=True)
        reply: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._steps.put_nowait((f"Allow {tool} to run? {reason}".strip() + f"\n{shown}", reply))
        return await reply


def _log_verdict(verdict: Verdict) -> None:
    if verdict.action == "block":
        _log.warning("The guardrail %r blocked %s: %s", verdict.name, verdict.tool, verdict.reason)
