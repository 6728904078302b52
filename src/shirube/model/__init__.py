"""One dependable model call: retry, fallback, budget and typed output."""
