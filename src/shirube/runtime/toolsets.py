"""The tools that an agent has in a run, and how they are declared to its model."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from shirube.providers import Schema
from shirube.tools import Tool
from shirube.tools.schemas import admit_placeholders

if TYPE_CHECKING:
    from shirube.runtime.spec import AgentSpec

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


class Toolset(Protocol):
    """Tools that are only known after a connection has been made."""

    async def tools(self, skipped: Callable[[str], None]) -> Sequence[Tool]:
        """Connect if need be, and list. `skipped` is told why an optional source is missing."""
        ...

    async def close(self) -> None:
        """Disconnect. A later `tools` connects again."""
        ...


class _Inherited:
    """Whatever `mcp.configure` last set up, even after the agent was built."""

    current: Toolset | None = None

    async def tools(self, skipped: Callable[[str], None]) -> Sequence[Tool]:
        return await self.current.tools(skipped) if self.current else ()

    async def close(self) -> None:
        if self.current:
            await self.current.close()


INHERITED = _Inherited()


class Equipment(NamedTuple):
    tools: Mapping[str, Tool]
    declarations: Sequence[Schema]


async def equip(spec: "AgentSpec", masks_pii: bool, skipped: Callable[[str], None]) -> Equipment:
    if spec.toolset and (remote := await spec.toolset.tools(skipped)):
        taken = spec.tools.keys() | spec.handoffs.keys()
        tools = {**spec.tools, **{tool.name: tool for tool in remote if tool.name not in taken}}
        return _equipment(spec, tools, masks_pii)
    if masks_pii not in spec._memo:
        spec._memo[masks_pii] = _equipment(spec, spec.tools, masks_pii)
    equipment: Equipment = spec._memo[masks_pii]
    return equipment


def transfer_name(agent_name: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "_", agent_name.lower()).strip("_")
    if not agent_name.isascii() or len(slug) > 52 or not slug:
        # Letters were lost, and with them perhaps all that tells two names apart.
        slug = f"{slug[:43]}_{hashlib.sha256(agent_name.encode()).hexdigest()[:8]}".lstrip("_")
    return f"transfer_to_{slug}"


def schema_hash(tool: Tool) -> str:
    """Changes when stored arguments could come to mean something else. Wording does not count."""

    def meaning(node: dict[str, object]) -> dict[str, object]:
        return {k: v for k, v in node.items() if not (k == "description" and isinstance(v, str))}

    schema = json.loads(json.dumps(tool.parameters), object_hook=meaning)
    return hashlib.sha256(json.dumps(schema, sort_keys=True).encode()).hexdigest()[:32]


def _equipment(spec: "AgentSpec", tools: Mapping[str, Tool], masks_pii: bool) -> Equipment:
    transfers = [
        Schema(name, f"Pass the conversation to {to.name}. {to.description}".strip(), _NO_ARGUMENTS)
        for name, to in spec.handoffs.items()
    ]
    return Equipment(tools, [*(_declare(tool, masks_pii) for tool in tools.values()), *transfers])


def _declare(tool: Tool, masks_pii: bool) -> Schema:
    if masks_pii not in tool._memo:
        parameters = admit_placeholders(tool.parameters) if masks_pii else tool.parameters
        tool._memo[masks_pii] = Schema(tool.name, tool.description, parameters)
    declaration: Schema = tool._memo[masks_pii]
    return declaration
