"""Knowledge: documents that an agent answers from."""
