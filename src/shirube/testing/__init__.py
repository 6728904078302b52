"""Test and try your own agents with no model and no network."""

from shirube.testing.keywords import KeywordProvider
from shirube.testing.scripted import Reply, ScriptedProvider, call

__all__ = ["KeywordProvider", "Reply", "ScriptedProvider", "call"]
