"""Knowledge: documents that an agent answers from, and the check of its citations."""

from shirube.citations import Citation, Passage, citations_of
from shirube.knowledge.checking import check_citations
from shirube.knowledge.core import Knowledge
from shirube.knowledge.gaps import Gap, find_gaps
from shirube.knowledge.syncing import SyncReport

__all__ = [
    "Citation",
    "Gap",
    "Knowledge",
    "Passage",
    "SyncReport",
    "check_citations",
    "citations_of",
    "find_gaps",
]
