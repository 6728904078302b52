"""What model calls cost, at the list prices that genai-prices ships."""

import functools
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import fields
from operator import add, attrgetter
from typing import Any, NamedTuple

from shirube.usage import Usage

_counts = attrgetter(*(each.name for each in fields(Usage)))
_PRICING = ("price", "usd", "like", "server", "cache_write_1h_tokens")
# The clouds, as genai-prices names them.
_PRICE_LISTS = {"bedrock": "aws", "vertex": "google"}
# Ollama's addresses, and its tags. It charges nothing by the token, whoever else sells that model.
_OLLAMA_SERVER = r".+:11434|ollama\.com:443"
_OLLAMA_TAG = r":(latest|[\d.x]+[bm])\b"


class Charge(NamedTuple):
    """One model call.

    Attributes:
        pricing: What decides its price besides the names. `price` holds the user's own rates,
            `usd` what the server said that it charged, `like` the known model that this one is,
            `server` the `host:port` that answered, and `cache_write_1h_tokens` the dearer writes.
    """

    vendor: str | None
    model: str
    usage: Usage
    pricing: Mapping[str, Any] | None = None

    def to_json(self) -> list[Any]:
        row = [self.vendor, self.model, *_counts(self.usage)]
        return [*row, self.pricing] if self.pricing else row

    @classmethod
    def from_json(cls, row: list[Any]) -> "Charge":
        if isinstance(row[-1], dict):
            return cls(row[0], row[1], Usage(*row[2:-1]), row[-1])
        return cls(row[0], row[1], Usage(*row[2:]))

    @classmethod
    def from_trace(cls, data: Mapping[str, Any]) -> "Charge":
        """From the data of a `model.call` trace."""
        usage = Usage(*(data.get(each.name, 0) for each in fields(Usage)))
        pricing = {key: data[key] for key in _PRICING if key in data}
        return cls(data.get("provider"), data["model"], usage, pricing)


class UsageTotals:
    """A run's model calls. They are priced only when someone asks."""

    __slots__ = ("charges",)

    def __init__(self) -> None:
        self.charges: list[Charge] = []

    def add(self, charge: Charge) -> None:
        self.charges.append(charge)

    @property
    def usage(self) -> Usage:
        usages = [each.usage for each in self.charges]
        return functools.reduce(add, usages) if usages else Usage()

    def cost_usd(self) -> float | None:
        total = 0.0
        for charge in self.charges:
            if (cost := price(charge)) is None:
                return None
            total += cost
        return total


class _Rates(NamedTuple):
    """A model's prices, under genai-prices' names. Its own object is slow to say one is absent."""

    input_mtok: Any
    output_mtok: Any
    cache_read_mtok: Any
    cache_write_mtok: Any
    cache_write_1h_mtok: Any = None
    output_reasoning_mtok: Any = None
    requests_kcount: Any = None


def price(charge: Charge) -> float | None:
    """Dollars, or `None` if the model's price is unknown."""
    pricing = charge.pricing or {}
    rates: _Rates | None
    if own := pricing.get("price"):
        cached = own.get("cache_read"), own.get("cache_write")
        rates = _Rates(own["input"], own["output"], *cached)
    elif "usd" in pricing:
        return float(pricing["usd"])
    else:
        # Looking a model up costs as much as a whole run. Some prices vary by time of day, though.
        minute = int(time.time() // 60)
        like, server = pricing.get("like"), pricing.get("server", "")
        rates = _rates(charge.vendor, like or charge.model, server, bool(like), minute)
    if rates is None:
        return None
    usage = charge.usage
    if rates.output_reasoning_mtok is not None:
        rest = _dollars(rates.output_reasoning_mtok, usage.reasoning_tokens, usage)
        output = usage.output_tokens - usage.reasoning_tokens
    else:
        rest, output = 0.0, usage.output_tokens
    fresh = usage.input_tokens
    for_an_hour = pricing.get("cache_write_1h_tokens", 0) if rates.cache_write_1h_mtok else 0
    for rate, tokens in (
        (rates.cache_read_mtok, usage.cache_read_tokens),
        (rates.cache_write_mtok, usage.cache_write_tokens - for_an_hour),
        (rates.cache_write_1h_mtok, for_an_hour),
    ):
        if rate is not None:
            fresh -= tokens
            rest += _dollars(rate, tokens, usage)
    rest += float(rates.requests_kcount or 0) / 1000
    return (
        _dollars(rates.input_mtok, fresh, usage) + _dollars(rates.output_mtok, output, usage) + rest
    )


def _dollars(rate: Any, tokens: int, usage: Usage) -> float:
    """A rate is per million tokens, and may step up with the length of the input."""
    if hasattr(rate, "tiers"):
        reached = [tier.price for tier in rate.tiers if usage.input_tokens > tier.start]
        rate = reached[-1] if reached else rate.base
    return float(rate or 0) * tokens / 1e6


@functools.lru_cache(maxsize=256)
def _rates(vendor: str | None, model: str, server: str, named: bool, minute: int) -> _Rates | None:
    """The list price. `named` is whether the user said which model this is.

    `minute` only expires the cache, since a list price can depend on the time.
    """
    on_ollama = re.fullmatch(_OLLAMA_SERVER, server) or re.search(_OLLAMA_TAG, model)
    if vendor == "local" or (on_ollama and not named):
        return None
    import genai_prices

    for name, seller in _lookups(vendor, model, server):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(), name, **seller)
        except LookupError:
            continue
        return _Rates(*(getattr(found.model_price, name, None) for name in _Rates._fields))
    return None


def _lookups(vendor: str | None, model: str, server: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The names and price lists to try, the most exact first."""
    if server.endswith(":443"):
        yield model, {"provider_api_url": f"https://{server.removesuffix(':443')}/"}
    if vendor:
        yield model, {"provider_id": _PRICE_LISTS.get(vendor, vendor)}
    # A gateway may offer another vendor's model, under its own name or as `vendor/name`.
    yield model, {}
    maker, slash, name = model.rpartition("/")
    if slash:
        yield name, {"provider_id": maker.rpartition("/")[2]}
