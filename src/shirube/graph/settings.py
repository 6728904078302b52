"""A runtime's options, checked once."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from shirube._options import check_number
from shirube.errors import ConfigError
from shirube.graph.findings import relation_name
from shirube.graph.relations import SINGLE_VALUED

Extractor: TypeAlias = Literal["model", "rules"] | Callable[[str], Any]


@dataclass(frozen=True, slots=True)
class Settings:
    """`GraphRuntime` documents each of these."""

    extractor: Extractor
    extract_interval: float
    relate_interval: float
    maintain_interval: float
    half_life: float
    prune_below: float
    max_retries: int
    timeout: float
    lease: float
    max_context_chars: int
    single_valued: Collection[str] = SINGLE_VALUED

    def __post_init__(self) -> None:
        if not callable(self.extractor) and self.extractor not in ("model", "rules"):
            raise ConfigError(
                f'extractor must be "model", "rules" or a function, not {self.extractor!r}.'
            )
        intervals = ("extract_interval", "relate_interval", "maintain_interval")
        for name in (*intervals, "half_life", "timeout", "lease"):
            check_number(name, getattr(self, name), above=True)
        check_number("max_retries", self.max_retries, whole=True)
        check_number("max_context_chars", self.max_context_chars, least=200, whole=True)
        check_number("prune_below", self.prune_below)
        if self.prune_below >= 1:
            raise ConfigError(f"prune_below must be less than 1, not {self.prune_below!r}.")
        names = self.single_valued
        if not isinstance(names, list | tuple | set | frozenset) or {*map(type, names)} - {str}:
            raise ConfigError(f"single_valued must be a list of relations' names, not {names!r}.")
        object.__setattr__(self, "single_valued", frozenset(map(relation_name, names)))
