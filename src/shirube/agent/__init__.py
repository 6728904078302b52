"""An agent's configuration, and the ways to run it."""

from shirube.agent.builder import AgentBuilder
from shirube.agent.core import Agent, run
from shirube.agent.stream import RunStream

__all__ = ["Agent", "AgentBuilder", "RunStream", "run"]
