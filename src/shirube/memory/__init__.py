"""Long-term memory: what a user has said, found again in later conversations."""

from shirube.memory.local import LocalMemory
from shirube.memory.mem0 import Mem0Memory
from shirube.memory.protocol import MemoryHit, MemoryProvider

__all__ = ["LocalMemory", "Mem0Memory", "MemoryHit", "MemoryProvider"]
