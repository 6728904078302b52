"""Builds a `ModelCall`: the instructions, the tools, a view of the session, and `prepare`."""

from dataclasses import replace
from typing import NamedTuple

from shirube._concurrency import settle
from shirube.errors import ConfigError
from shirube.history import mark
from shirube.messages import Message
from shirube.middleware.types import ModelCall
from shirube.runtime import middleware, toolsets
from shirube.runtime.run import Run
from shirube.runtime.spec import AgentSpec
from shirube.runtime.toolsets import ResolvedTools

CUT_SHORT = "\n[This reply was cut short here.]"
_NO_TOOLS = ResolvedTools({})


class Prepared(NamedTuple):
    """A call after all `prepare` methods, and as it was before any but the built-in ones."""

    call: ModelCall
    checked: ModelCall
    available: ResolvedTools

    async def offered_by(self, call: ModelCall, run: Run) -> ResolvedTools:
        """The tools that may run after `call`."""
        if call.tools is self.available.tools:
            return self.available
        own, all_own = self.available.by_name, run.state.agent.tools
        offered, added = {}, set()
        for tool in call.tools:
            if tool is not own.get(tool.name):
                original = own.get(tool.name) or all_own.get(tool.name)
                if original and tool._built_in:
                    raise toolsets.name_clash(tool.name)
                disabled = original is not None and tool.name not in own
                if disabled or not await toolsets.is_enabled(tool, run.context):
                    continue
                added.add(tool.name)
                tool = toolsets.as_it_is_now(
                    toolsets.no_laxer(tool, original) if original else tool
                )
            offered[tool.name] = tool
        return ResolvedTools(offered, added=added)


class CallBuilder:
    """Builds a run's model calls.

    An agent's instructions and MCP tools are fetched once, so that its requests all start alike.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._agent: AgentSpec | None = None
        self._instructions = ""
        self._own_tools = _NO_TOOLS

    async def available_tools(self) -> ResolvedTools:
        run, agent = self._run, self._run.state.agent
        if agent is not self._agent:
            await self._set_up(agent)
        if self._own_tools.fixed:
            return self._own_tools
        return await toolsets.available_tools(agent, self._own_tools, run.context)

    async def prepare(self) -> Prepared:
        run, state, available = self._run, self._run.state, await self.available_tools()
        settings = state.agent.settings
        if settings.forces_tool and (state.turns or run.request.decision):
            # A model that had to call a tool on every turn could never answer.
            settings = replace(settings, tool_choice=None)
        call = ModelCall(
            instructions=self._instructions,
            messages=self._view(),
            context=(),
            tools=available.tools,
            model=state.agent.models.targets[0].model_for(state.complexity or "moderate"),
            settings=settings,
        )
        with run.log.fencing():
            checked = await middleware.prepare(run.entry.built_in.prepare, run.context, call)
        if state.history.has("cut_short"):
            checked = replace(checked, messages=tuple(map(_as_cut_short, checked.messages)))
        methods = run.middleware.prepare
        call = await middleware.prepare(methods, run.context, checked) if methods else checked
        return Prepared(call, checked, available)

    async def _set_up(self, agent: AgentSpec) -> None:
        run, text = self._run, agent.instructions
        if not isinstance(text, str):
            text = await settle(text(run.context))
            if not isinstance(text, str):
                raise ConfigError(
                    f"The instructions of {agent.name!r} returned {text!r}, not text."
                )

        def skipped(reason: str) -> None:
            with run.trace("mcp.skipped") as trace:
                trace.error = run.guard.scrub(reason)

        remote = await agent.remote_tools.tools(skipped) if agent.remote_tools else ()
        self._agent, self._own_tools = agent, toolsets.own_tools(agent, remote)
        self._instructions = run.guard.instructions(text)

    def _view(self) -> tuple[Message, ...]:
        messages, rewritten = self._run.log.view(), self._run.state.rewritten
        return tuple(rewritten.get(id(m), m) for m in messages) if rewritten else messages


def _as_cut_short(message: Message) -> Message:
    if not mark(message, "cut_short"):
        return message
    return replace(message, content=message.text + CUT_SHORT)
