"""What model calls cost, at the list prices that genai-prices ships."""

import functools
import time
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

from shirube.usage import Usage

_counts = attrgetter(*(each.name for each in fields(Usage)))


class Charge(NamedTuple):
    """One model call."""

    vendor: str | None
    model: str
    usage: Usage

    def to_json(self) -> list[Any]:
        return [self.vendor, self.model, *_counts(self.usage)]

    @classmethod
    def from_json(cls, row: list[Any]) -> "Charge":
        return cls(row[0], row[1], Usage(*row[2:]))


class UsageTotals:
    """A run's model calls. They are priced only when someone asks."""

    __slots__ = ("charges",)

    def __init__(self) -> None:
        self.charges: list[Charge] = []

    def add(self, charge: Charge) -> None:
        self.charges.append(charge)

    @property
    def usage(self) -> Usage:
        return Usage(*map(sum, zip(*(_counts(each.usage) for each in self.charges), strict=True)))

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
    output_reasoning_mtok: Any
    requests_kcount: Any


def price(charge: Charge) -> float | None:
    """Dollars, or `None` if the model's price is unknown."""
    # Looking a model up costs as much as a whole run. Some prices vary by time of day, though.
    rates = _rates(charge.vendor, charge.model, int(time.time() // 60))
    if rates is None:
        return None
    usage = charge.usage
    if rates.output_reasoning_mtok is not None:
        rest = _dollars(rates.output_reasoning_mtok, usage.reasoning_tokens, usage)
        output = usage.output_tokens - usage.reasoning_tokens
    else:
        rest, output = 0.0, usage.output_tokens
    fresh = usage.input_tokens
    for rate, tokens in (
        (rates.cache_read_mtok, usage.cache_read_tokens),
        (rates.cache_write_mtok, usage.cache_write_tokens),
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
def _rates(vendor: str | None, model: str, minute: int) -> _Rates | None:
    if vendor == "local":
        return None
    import genai_prices

    # A compatible server may offer another vendor's model, which its name alone then finds.
    for provider_id in dict.fromkeys((vendor, None)):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider_id)
        except LookupError:
            continue
        return _Rates(*(getattr(found.model_price, name, None) for name in _Rates._fields))
    return None
