"""Middleware changes what a model is sent, and wraps model calls and tools."""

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
else:

    def __getattr__(name: str) -> Any:
        if name == "Limit":
            from shirube.middleware.limit import Limit

            return Limit
        raise AttributeError(f"module 'shirube.middleware' has no attribute {name!r}")


__all__ = [
    "ContextBlock",
    "CurrentRun",
    "Limit",
    "ModelCall",
    "ModelHandler",
    "ToolHandler",
    "ToolInvocation",
    "Toolset",
]
