"""Test your own agents with no model and no network."""

from shirube.testing.scripted import Reply, ScriptedProvider, call

__all__ = ["Reply", "ScriptedProvider", "call"]
