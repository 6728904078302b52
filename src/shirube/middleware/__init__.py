"""Middleware changes what a model is sent, and wraps model calls and tools."""

import importlib
from typing import TYPE_CHECKING, Any

from shirube.middleware.types import (
    ContextBlock,
    CurrentRun,
    ModelCall,
    ModelHandler,
    ToolHandler,
    ToolInvocation,
    Toolset,
)

if TYPE_CHECKING:
    from shirube.middleware.limit import Limit
    from shirube.middleware.summarize import Summarize
    from shirube.middleware.tool_search import ToolSearch

_LAZY_MODULES = {"Limit": "limit", "Summarize": "summarize", "ToolSearch": "tool_search"}

if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


__all__ = [
    "ContextBlock",
    "CurrentRun",
    "Limit",
    "ModelCall",
    "ModelHandler",
    "Summarize",
    "ToolHandler",
    "ToolInvocation",
    "ToolSearch",
    "Toolset",
]
