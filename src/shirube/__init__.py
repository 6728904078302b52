"""Shirube: an SDK for AI agents that real people talk to.

Importing it starts nothing. What a plain run does not need is loaded on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from shirube.agent import Agent, AgentBuilder, RunStream, run
from shirube.agent.options import AgentOptions, RunOptions, TurnOptions
from shirube.approvals import ApprovalRequest
from shirube.citations import Citation, Passage
from shirube.context import RunContext
from shirube.errors import (
    AbortError,
    ApprovalError,
    BudgetError,
    ConfigError,
    GuardrailTripwireError,
    MaxTurnsError,
    McpError,
    MemoryStoreError,
    ModelError,
    OutcomeUnknownError,
    OutputValidationError,
    PartialRun,
    RunConflictError,
    RunTimeoutError,
    ShirubeError,
    StoreError,
    ToolError,
)
from shirube.events import (
    ApprovalRequested,
    EscalationRequested,
    Event,
    GraphUpdated,
    GuardrailTriggered,
    HandoffStarted,
    MemoryUpdated,
    ModelCalled,
    RunCompleted,
    RunFailed,
    RunStarted,
    TextReset,
    TextStreamed,
    ToolCompleted,
    ToolStarted,
)
from shirube.guardrails import Guardrail, GuardrailCheck, GuardrailResult, Pii, Security, guardrail
from shirube.messages import Document, Image, Message, ToolCall
from shirube.model.retry import Retry
from shirube.providers import (
    AnthropicProvider,
    GeminiProvider,
    ModelReply,
    ModelRequest,
    OpenAIProvider,
    Provider,
)
from shirube.results import RunResult
from shirube.settings import ModelSettings
from shirube.store import Store
from shirube.tools import Tool, tool
from shirube.traces import Trace, Verdict
from shirube.tracing import Tracing
from shirube.usage import Usage

if TYPE_CHECKING:
    from shirube import graph, mcp
    from shirube.conversations import Conversation, Transcript, Update
    from shirube.graph import GraphRuntime, create_file_graph
    from shirube.knowledge import Knowledge
    from shirube.mcp import McpSelection, McpServer
    from shirube.memory import LocalMemory, Mem0Memory, MemoryHit, MemoryProvider
    from shirube.providers import AzureProvider, BedrockProvider, LocalProvider, VertexProvider
    from shirube.routing import ModelRouter
    from shirube.sessions import FileSession, InMemorySession, RedisSession, Session, get_session
    from shirube.store import copy_store

_LAZY_MODULES = {
    "conversations": ("Conversation", "Transcript", "Update"),
    "decisions": (),
    "graph": ("GraphRuntime", "create_file_graph"),
    "knowledge": ("Knowledge",),
    "mcp": ("McpSelection", "McpServer"),
    "memory": ("LocalMemory", "Mem0Memory", "MemoryHit", "MemoryProvider"),
    "middleware": (),
    "providers": ("AzureProvider", "BedrockProvider", "LocalProvider", "VertexProvider"),
    "routing": ("ModelRouter",),
    "serve": (),
    "sessions": ("FileSession", "InMemorySession", "RedisSession", "Session", "get_session"),
    "store": ("copy_store",),
    "temporal": (),
    "testing": (),
}

if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY_MODULES.items():
            if name == module or name in names:
                loaded = importlib.import_module(f"shirube.{module}")
                return loaded if name == module else getattr(loaded, name)
        raise AttributeError(f"module 'shirube' has no attribute {name!r}")


__all__ = [
    "AbortError",
    "Agent",
    "AgentBuilder",
    "AgentOptions",
    "AnthropicProvider",
    "ApprovalError",
    "ApprovalRequest",
    "ApprovalRequested",
    "AzureProvider",
    "BedrockProvider",
    "BudgetError",
    "Citation",
    "ConfigError",
    "Conversation",
    "Document",
    "EscalationRequested",
    "Event",
    "FileSession",
    "GeminiProvider",
    "GraphRuntime",
    "GraphUpdated",
    "Guardrail",
    "GuardrailCheck",
    "GuardrailResult",
    "GuardrailTriggered",
    "GuardrailTripwireError",
    "HandoffStarted",
    "Image",
    "InMemorySession",
    "Knowledge",
    "LocalMemory",
    "LocalProvider",
    "MaxTurnsError",
    "McpError",
    "McpSelection",
    "McpServer",
    "Mem0Memory",
    "MemoryHit",
    "MemoryProvider",
    "MemoryStoreError",
    "MemoryUpdated",
    "Message",
    "ModelCalled",
    "ModelError",
    "ModelReply",
    "ModelRequest",
    "ModelRouter",
    "ModelSettings",
    "OpenAIProvider",
    "OutcomeUnknownError",
    "OutputValidationError",
    "PartialRun",
    "Passage",
    "Pii",
    "Provider",
    "RedisSession",
    "Retry",
    "RunCompleted",
    "RunConflictError",
    "RunContext",
    "RunFailed",
    "RunOptions",
    "RunResult",
    "RunStarted",
    "RunStream",
    "RunTimeoutError",
    "Security",
    "Session",
    "ShirubeError",
    "Store",
    "StoreError",
    "TextReset",
    "TextStreamed",
    "Tool",
    "ToolCall",
    "ToolCompleted",
    "ToolError",
    "ToolStarted",
    "Trace",
    "Tracing",
    "Transcript",
    "TurnOptions",
    "Update",
    "Usage",
    "Verdict",
    "VertexProvider",
    "copy_store",
    "create_file_graph",
    "get_session",
    "graph",
    "guardrail",
    "mcp",
    "run",
    "tool",
]
