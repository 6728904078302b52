"""The settings of the built-in guardrails."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from shirube._options import check_number, option_group, refuse_unknown
from shirube._scanning import lazy
from shirube.errors import ConfigError

KINDS = ("email", "phone", "card", "iban", "ssn", "ip")
SHOW = ("none", "own", "all")  # Strictest first.

Patterns: TypeAlias = tuple[tuple[str, re.Pattern[str]], ...]
Detector: TypeAlias = Callable[[str], Iterable[Any] | Awaitable[Iterable[Any]]]

KIND_NAME = lazy(r"[A-Za-z](\w{0,22}[^\W_])?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Pii:
    """What is done with personal data.

    Attributes:
        redact: Replace it with placeholders. `False` refuses a prompt that holds any.
        show: Which values an answer shows in full: the user's `own`, `all` or `none`.
        kinds: A list keeps only the built-in kinds that it names: `email`, `phone`, `card`,
            `iban`, `ssn` and `ip`. A dict adds kinds, as `{"badge": r"B-[0-9]{6}"}`, or switches
            built-in ones off, as `{"ip": False}`.
        public: Values that are never masked, such as a shop's phone number. `"@acme.com"` stands
            for every address at that domain.
        detectors: More finders, for prompts and tools' results. Each takes a text, and returns
            objects with a `start`, an `end` and a `kind`. A sync one runs in a thread.
    """

    redact: bool = True
    show: Literal["own", "all", "none"] = "own"
    kinds: Collection[str] | Mapping[str, str | re.Pattern[str] | bool] | None = field(
        default=None, hash=False
    )
    public: Collection[str] = ()
    detectors: Sequence[Detector] = field(default=(), hash=False)
    _built_in: frozenset[str] = field(init=False, repr=False, compare=False)
    _added: Patterns = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        _check_switch("Pii", "redact", self.redact)
        if self.show not in SHOW:
            raise ConfigError(f"Pii's show must be 'own', 'all' or 'none', not {self.show!r}.")
        built_in, added = _read_kinds(self.kinds)
        object.__setattr__(self, "_built_in", built_in)
        object.__setattr__(self, "_added", added)
        object.__setattr__(self, "public", _read_public(self.public))
        object.__setattr__(self, "detectors", _read_detectors(self.detectors))


@dataclass(frozen=True, slots=True)
class Security:
    """The built-in guardrails. All are on unless switched off here.

    Attributes:
        jailbreak: Refuse prompts that try to talk the model out of its rules.
        prompt_injection: Refuse prompts, and withhold tool results, that try to replace or
            extract the instructions.
        pii: Replace personal data with placeholders. A `Pii` tunes this.
        secret_leak: Remove API keys, tokens and private keys from all text.
        system_prompt_leak: Block an answer that recites the instructions.
        max_input_chars: Refuse a longer prompt. `None` lifts the limit.
    """

    jailbreak: bool = True
    prompt_injection: bool = True
    pii: bool | Pii | Mapping[str, Any] = True
    secret_leak: bool = True
    system_prompt_leak: bool = True
    max_input_chars: int | None = 100_000

    def __post_init__(self) -> None:
        for name in ("jailbreak", "prompt_injection", "secret_leak", "system_prompt_leak"):
            _check_switch("Security", name, getattr(self, name))
        if not isinstance(self.pii, bool):
            object.__setattr__(self, "pii", option_group(Pii, self.pii))
        if self.max_input_chars is not None:
            check_number("max_input_chars", self.max_input_chars, least=1, whole=True)


def _check_switch(owner: str, name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ConfigError(f"{owner}'s {name} must be True or False, not {value!r}.")


def _read_public(public: object) -> tuple[str, ...]:
    if isinstance(public, str) or not isinstance(public, Collection):
        raise ConfigError(f"Pii's public is a list, such as ['@acme.com'], not {public!r}.")
    for entry in public:
        if not isinstance(entry, str) or not entry.strip("@ "):
            raise ConfigError(f"Pii's public holds {entry!r}. Give each value or @domain as text.")
        if "*" in entry and "@" in entry:
            raise ConfigError(
                f"Pii's public holds {entry!r}, but takes no wildcards. "
                "Name each domain, as in '@acme.com'."
            )
    return tuple(public)


def _read_detectors(detectors: object) -> tuple[Detector, ...]:
    if not isinstance(detectors, list | tuple) or not all(map(callable, detectors)):
        raise ConfigError(f"Pii's detectors is a list of functions, not {detectors!r}.")
    return tuple(detectors)


def _read_kinds(kinds: object) -> tuple[frozenset[str], Patterns]:
    if kinds is None:
        return frozenset(KINDS), ()
    if isinstance(kinds, Mapping):
        switches = {name: on for name, on in kinds.items() if isinstance(on, bool)}
        refuse_unknown("Pii's kinds", switches, KINDS)
        added = [_added_kind(name, rule) for name, rule in kinds.items() if name not in switches]
        return frozenset(kind for kind in KINDS if switches.get(kind, True)), tuple(added)
    if isinstance(kinds, str) or not isinstance(kinds, Collection):
        raise ConfigError(
            f"Pii's kinds is a list of built-in kinds or a dict of patterns, not {kinds!r}."
        )
    refuse_unknown("Pii's kinds", kinds, KINDS)
    return frozenset(kinds), ()


def _added_kind(name: object, rule: Any) -> tuple[str, re.Pattern[str]]:
    if not isinstance(name, str) or not KIND_NAME.fullmatch(name):
        raise ConfigError(
            f"A kind's name is up to 24 letters, digits and underscores, such as 'badge_id', "
            f"not {name!r}."
        )
    try:
        pattern = re.compile(rule)
        matches_nothing = pattern.fullmatch("")
    except (re.error, TypeError) as error:
        raise ConfigError(f"Kind {name!r} needs a regular expression: {error}.") from None
    if matches_nothing:
        raise ConfigError(f"The pattern of kind {name!r} matches empty text. Make it stricter.")
    return name.lower(), pattern
