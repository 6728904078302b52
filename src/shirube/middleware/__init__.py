"""Middleware changes what a model is sent, and wraps model calls and tools."""

from shirube.middleware.types import (
    ContextBlock,
    CurrentRun,
    ModelCall,
    ModelHandler,
    ToolHandler,
    ToolInvocation,
    Toolset,
)

__all__ = [
    "ContextBlock",
    "CurrentRun",
    "ModelCall",
    "ModelHandler",
    "ToolHandler",
    "ToolInvocation",
    "Toolset",
]
