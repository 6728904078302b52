"""Tokenising and ranking, with no I/O."""

from shirube.search.words import terms

__all__ = ["terms"]
