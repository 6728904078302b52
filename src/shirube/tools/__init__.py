"""Functions that a model can call."""

from shirube.tools.definition import Tool, tool

__all__ = ["Tool", "tool"]
