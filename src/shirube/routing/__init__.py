"""Picks the cheapest model that will do, from how hard a prompt looks."""

from shirube.routing.heuristic import Complexity, difficulty
from shirube.routing.router import ModelRouter

__all__ = ["Complexity", "ModelRouter", "difficulty"]
