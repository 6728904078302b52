"""`like=` and `price=`: what a user tells us of a model that its name does not.

Each is one value, or a dict of them by model name. One value is for the provider's own `model`,
or for every model if it has none.
"""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from shirube._options import check_number, refuse_unknown
from shirube.errors import ConfigError
from shirube.providers.registry import split

Like: TypeAlias = str | Mapping[str, str]
Price: TypeAlias = Mapping[str, float] | Mapping[str, Mapping[str, float]]

_RATES = ("input", "output", "cache_read", "cache_write")


def check_like(like: Any) -> Like | None:
    if like is None:
        return None
    for name in like.values() if isinstance(like, Mapping) else [like]:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"like must name a model, such as 'gpt-6-luna', not {name!r}.")
    if isinstance(like, Mapping):
        return {model: _without_prefix(name) for model, name in like.items()}
    return _without_prefix(like)


def check_price(price: Any) -> Price | None:
    if price is None:
        return None
    if _is_by_model(price):
        return {model: _check_rates(rates) for model, rates in price.items()}
    return _check_rates(price)


def like_for(provider: object, model: str) -> str | None:
    """The known model that this one was said to be."""
    like = getattr(provider, "like", None)
    if isinstance(like, Mapping):
        return like.get(model)
    return like if isinstance(like, str) and _is_own(provider, model) else None


def price_for(provider: object, model: str) -> dict[str, float] | None:
    """The rates that were given for this model."""
    price: Any = getattr(provider, "price", None)
    if _is_by_model(price):
        return _check_rates(price[model]) if model in price else None
    return _check_rates(price) if isinstance(price, Mapping) and _is_own(provider, model) else None


def _without_prefix(name: str) -> str:
    """A model may be named as it is in `model=`."""
    return split(name.strip(), gateway=False)[1] or name


def _is_own(provider: object, model: str) -> bool:
    return getattr(provider, "model", None) in (None, model)


def _is_by_model(price: Any) -> bool:
    return isinstance(price, Mapping) and any(isinstance(each, Mapping) for each in price.values())


def _check_rates(rates: Any) -> dict[str, float]:
    if isinstance(rates, Mapping):
        refuse_unknown("price", rates, _RATES)
    if not isinstance(rates, Mapping) or not {"input", "output"} <= rates.keys():
        raise ConfigError(
            'price must be in dollars a million tokens, such as {"input": 3, "output": 15}, '
            f"not {rates!r}."
        )
    for name, rate in rates.items():
        check_number(f"price[{name!r}]", rate)
        if math.isinf(rate):
            raise ConfigError(f"price[{name!r}] must be finite.")
    return dict(rates)
