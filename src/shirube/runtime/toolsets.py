"""The tools that an agent has for one model call, and how they are declared to its model."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from shirube._concurrency import settle
from shirube._observers import log_failure
from shirube._secrets import strip_secrets
from shirube.context import RunContext
from shirube.errors import ConfigError
from shirube.providers import Schema
from shirube.runtime.spec import AgentSpec, RemoteTools
from shirube.tools.definition import Tool, as_tool
from shirube.tools.schemas import admit_placeholders

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


class _Inherited:
    """Whatever `mcp.configure` last set up, even after the agent was built."""

    current: RemoteTools | None = None

    async def tools(self, skipped: Callable[[str], None]) -> Sequence[Tool]:
        return await self.current.tools(skipped) if self.current else ()

    async def close(self) -> None:
        if self.current:
            await self.current.close()


INHERITED = _Inherited()


class ResolvedTools:
    """The tools and handoffs for one model call.

    Attributes:
        fixed: Whether no run of the agent could see them otherwise.
        added: The names of those that middleware supplied.
    """

    __slots__ = ("_declared", "added", "by_name", "fixed", "tools")

    def __init__(
        self, by_name: Mapping[str, Tool], *, fixed: bool = False, added: Collection[str] = ()
    ) -> None:
        self.by_name, self.tools = by_name, tuple(by_name.values())
        self.fixed, self.added = fixed, added
        self._declared: dict[bool, list[Schema]] = {}

    def declared(self, *, masks_pii: bool) -> list[Schema]:
        if masks_pii not in self._declared:
            self._declared[masks_pii] = [declare(tool, masks_pii=masks_pii) for tool in self.tools]
        return self._declared[masks_pii].copy()


def own_tools(agent: AgentSpec, remote: Sequence[Tool] = ()) -> ResolvedTools:
    """All but those of its toolsets, enabled or not. A `remote` one gives way to its namesake."""
    if not remote and "tools" in agent._memo:
        known: ResolvedTools = agent._memo["tools"]
        return known
    taken = agent.tools.keys() | agent.handoffs.keys()
    tools = (
        *agent.tools.values(),
        *(tool for tool in remote if tool.name not in taken),
        *(_transfer_tool(name, specialist) for name, specialist in agent.handoffs.items()),
    )
    fixed = not agent.toolsets and all(t.enabled is True and not t._agent for t in tools)
    resolved = ResolvedTools({tool.name: tool for tool in tools}, fixed=fixed)
    if not remote:
        agent._memo["tools"] = resolved
    return resolved


async def available_tools(agent: AgentSpec, own: ResolvedTools, ctx: RunContext) -> ResolvedTools:
    """`own` and the tools of the agent's toolsets, as far as they are enabled now."""
    tools = dict(own.by_name)
    for toolset in agent.toolsets:
        owner, given = type(toolset).__name__, await settle(toolset.tools(ctx))
        if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
            raise ConfigError(f"{owner}.tools() must return a list, not {type(given).__name__}.")
        for tool in map(as_tool, given):
            if tools.setdefault(tool.name, tool) is not tool:
                raise ConfigError(
                    f"{owner} offers a tool named {tool.name!r}, and {agent.name!r} already has "
                    "one. Rename one with tool(name=...)."
                )
    by_name = {name: as_it_is_now(t) for name, t in tools.items() if await is_enabled(t, ctx)}
    return ResolvedTools(by_name)


async def is_enabled(tool: Tool, ctx: RunContext) -> bool:
    if not callable(tool.enabled):
        return tool.enabled
    try:
        return bool(await settle(tool.enabled(ctx)))
    except Exception as error:
        scrub = ctx.run.mask if ctx.run else strip_secrets
        log_failure(f"enabled= of {tool.name!r} raised, so it is off.", error, scrub)
        return False


def as_it_is_now(tool: Tool) -> Tool:
    """An agent that only read when `as_tool` was called may have inherited other tools since."""
    consulted = tool._agent
    stale = consulted and consulted.infers_read_only and tool.read_only
    return replace(tool, read_only=False) if stale and not only_reads(consulted.spec) else tool


def only_reads(spec: AgentSpec) -> bool:
    """Whether consulting `spec` can change nothing."""
    return all(
        not may_gain_tools(agent) and all(as_it_is_now(t).read_only for t in agent.tools.values())
        for *_, agent in spec.reachable()
    )


def may_gain_tools(agent: AgentSpec) -> bool:
    """Whether a run can give `agent` tools that it was not built with."""
    remote = agent.remote_tools and (agent.remote_tools is not INHERITED or INHERITED.current)
    return bool(remote or agent.toolsets or not all(map(_is_ours, agent.middleware.prepare)))


def _is_ours(prepare: object) -> bool:
    """Shirube's own middleware names the tools that it adds, and they only read."""
    return hasattr(getattr(prepare, "__self__", None), "_tool_names")


def name_clash(name: str) -> ConfigError:
    return ConfigError(
        f"An option or middleware of this agent adds a tool named {name!r}. Rename yours with "
        "tool(name=...)."
    )


def no_laxer(offered: Tool, own: Tool) -> Tool:
    """Middleware may offer a changed copy of a tool, but the copy keeps the tool's safeguards."""
    rule = own.require_approval or offered.require_approval
    if own.require_approval and offered.require_approval not in (False, own.require_approval):
        rule = True
    untrusted = offered.untrusted or own.untrusted
    return replace(
        offered,
        require_approval=rule,
        confirm=offered.confirm or own.confirm,
        untrusted=untrusted,
        read_only=offered.read_only and own.read_only,
        idempotent=offered.idempotent and own.idempotent,
        reveal_pii=offered.reveal_pii and own.reveal_pii,
        public=offered.public and own.public and not untrusted,
    )


def declare(tool: Tool, *, masks_pii: bool) -> Schema:
    if masks_pii not in tool._memo:
        parameters = admit_placeholders(tool.parameters) if masks_pii else tool.parameters
        tool._memo[masks_pii] = Schema(tool.name, tool.description, parameters)
    declaration: Schema = tool._memo[masks_pii]
    return declaration


def schema_hash(tool: Tool) -> str:
    """Changes when stored arguments could come to mean something else. Wording does not count."""

    def meaning(node: dict[str, object]) -> dict[str, object]:
        return {k: v for k, v in node.items() if not (k == "description" and isinstance(v, str))}

    schema = json.loads(json.dumps(tool.parameters), object_hook=meaning)
    return hashlib.sha256(json.dumps(schema, sort_keys=True).encode()).hexdigest()[:32]


def transfer_name(agent_name: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "_", agent_name.lower()).strip("_")
    if not agent_name.isascii() or len(slug) > 52 or not slug:
        # Characters were dropped, so two agents could otherwise get the same name.
        slug = f"{slug[:43]}_{hashlib.sha256(agent_name.encode()).hexdigest()[:8]}".lstrip("_")
    return f"transfer_to_{slug}"


def is_transfer(tool: Tool) -> bool:
    return tool._execute is _transfer


def _transfer_tool(name: str, specialist: AgentSpec) -> Tool:
    return Tool(
        name=name,
        description=f"Pass the conversation to {specialist.name}. {specialist.description}".strip(),
        parameters=_NO_ARGUMENTS,
        read_only=True,
        _built_in=True,
        _validate=lambda text: {},
        _execute=_transfer,
    )


def _transfer(*_: Any) -> NoReturn:
    raise ConfigError("A handoff keeps its name, and only the agent that has it can offer it.")
