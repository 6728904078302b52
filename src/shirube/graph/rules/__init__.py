"""The rules extractor: finds what English-speaking users say about themselves, with no model.

Every word is tried once as the start of a statement, and no pattern sees more than a dozen words
ahead. So the time taken is linear in the length of the text.
"""

from shirube.graph.rules.statements import extract

__all__ = ["extract"]
