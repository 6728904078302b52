"""Terms, BM25 and embeddings: the search engine of memory, knowledge and tool search."""

from shirube.search.words import terms

__all__ = ["terms"]
