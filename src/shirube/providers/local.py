"""A model that runs in this process. Its engine is loaded by the first call."""

import os
from collections.abc import AsyncIterator

from shirube.errors import ConfigError
from shirube.providers.options import Price, check_price
from shirube.providers.protocol import ModelReply, ModelRequest


class LocalProvider:
    """Runs a text model in this process, with no key. Needs the `local` extra.

    The first call downloads the model if need be, showing progress, and loads it for the rest of
    the process. Without `max_tokens`, a reply is cut off at 1,024 tokens.

    Args:
        model: An id on the Hugging Face hub, or a folder of safetensors weights.
        price: `{"input": …, "output": …}` in dollars a million tokens. By default it is unknown.
    """

    vendor = "local"
    catalog = None
    secrets: tuple[str, ...] = ()

    def __init__(self, model: str | os.PathLike[str], *, price: Price | None = None) -> None:
        if not isinstance(model, str | os.PathLike) or not os.fspath(model).strip():
            raise ConfigError(f"LocalProvider needs a hub id or a folder, not {model!r}.")
        self.model = os.fspath(model)
        self.price = check_price(price)

    def __repr__(self) -> str:
        return f"LocalProvider({self.model!r})"

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the whole reply, or raise `ModelError`."""
        return [item async for item in self.stream(request) if not isinstance(item, str)][-1]

    def stream(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        """Yield each piece of text as it comes, and last the whole reply."""
        from shirube.providers.local_generation import generate

        return generate(request)
