"""One agent's guardrails, checked and worked out once."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from shirube._options import option_group
from shirube.errors import ConfigError
from shirube.guardrails.custom import Guardrail, Stage
from shirube.guardrails.injection.attempts import AttemptKind
from shirube.guardrails.options import SHOW, Detector, Patterns, Pii, Security
from shirube.guardrails.scanner import Scanner, scanner_for
from shirube.traces import Verdict

_ON = Security()
_OFF = Security(False, False, False, False, False, None)
_PII = Pii()
_ATTEMPTS: tuple[AttemptKind, ...] = ("jailbreak", "prompt_injection")


class GuardrailConfig:
    """The built-in settings and the custom guardrails of one agent. Never changed once built."""

    def __init__(
        self,
        security: bool | Security | Mapping[str, Any] = True,
        input: Iterable[Guardrail] = (),
        output: Iterable[Guardrail] = (),
        tool: Iterable[Guardrail] = (),
        keys: Sequence[str] = (),
    ) -> None:
        if isinstance(security, bool):
            security = _ON if security else _OFF
        self.security = security = option_group(Security, security)
        self.input = _listed("input", input)
        self.output = _listed("output", output)
        self.tool = _listed("tool", tool)
        self.keys = tuple(key for key in keys if key)

        pii = security.pii if isinstance(security.pii, Pii) else _PII if security.pii else None
        self.refuses_pii = pii is not None and not pii.redact
        self.show: str = pii.show if pii else "all"
        self._kinds: frozenset[str] = pii._built_in if pii else frozenset()
        self._added: Patterns = pii._added if pii else ()
        self._public: tuple[tuple[str, ...], ...] = (tuple(pii.public),) if pii else ()
        self.detectors: tuple[Detector, ...] = tuple(pii.detectors) if pii else ()
        self._settle()

    def _settle(self) -> None:
        security = self.security
        self.scanner = self._scanner(secrets=security.secret_leak)
        self.masks_pii = self.scanner.masks_pii
        self.attempts = [kind for kind in _ATTEMPTS if getattr(security, kind)]
        self.passes_input, self.passes_output = _passes(
            security.max_input_chars is not None,
            security.jailbreak,
            security.prompt_injection,
            security.secret_leak,
            self.masks_pii,
            security.system_prompt_leak,
        )

    @property
    def scrubber(self) -> Scanner:
        """The scanner for error texts, which loses secrets whatever the settings."""
        return self._scanner(secrets=True)

    def _scanner(self, *, secrets: bool) -> Scanner:
        return scanner_for(
            self._kinds,
            self._added,
            self.keys,
            secrets=secrets,
            public=self._public,
            has_detectors=bool(self.detectors),
        )

    def under(self, outer: "GuardrailConfig") -> "GuardrailConfig":
        """These rails together with `outer`'s. Each runs once, and the stricter setting wins."""
        if outer is self:
            return self
        mine, theirs = self.security, outer.security
        limits = [limit for limit in (mine.max_input_chars, theirs.max_input_chars) if limit]
        both = GuardrailConfig(
            Security(
                jailbreak=mine.jailbreak or theirs.jailbreak,
                prompt_injection=mine.prompt_injection or theirs.prompt_injection,
                secret_leak=mine.secret_leak or theirs.secret_leak,
                system_prompt_leak=mine.system_prompt_leak or theirs.system_prompt_leak,
                max_input_chars=min(limits, default=None),
            ),
            outer.input + self.input,
            outer.output + self.output,
            outer.tool + self.tool,
            tuple(dict.fromkeys(outer.keys + self.keys)),
        )
        both.refuses_pii = self.refuses_pii or outer.refuses_pii
        both.show = min(self.show, outer.show, key=SHOW.index)
        both._kinds = self._kinds | outer._kinds
        both._public = tuple(dict.fromkeys(outer._public + self._public))
        both._join_detectors(outer, self)
        both._settle()
        return both

    def consulted_by(self, caller: "GuardrailConfig") -> "GuardrailConfig":
        """These rails, with what `caller` has been told is personal and what is public."""
        if not (self.security.pii and (caller.detectors or caller._added or any(caller._public))):
            return self
        both = copy.copy(self)
        both._public = tuple(mine + theirs for mine in self._public for theirs in caller._public)
        both._join_detectors(caller, self)
        both._settle()
        return both

    def _join_detectors(self, outer: "GuardrailConfig", inner: "GuardrailConfig") -> None:
        self._added = tuple(dict.fromkeys(outer._added + inner._added))
        inner_alone = (each for each in inner.detectors if each not in outer.detectors)
        self.detectors = (*outer.detectors, *inner_alone)


def _listed(stage: Stage, rails: Iterable[Guardrail]) -> tuple[Guardrail, ...]:
    if not rails:
        return ()
    if not isinstance(rails, Iterable):
        raise ConfigError(f"{stage}_guardrails takes a list of guardrails. Put this one in a list.")
    listed: list[Guardrail] = []
    for rail in rails:
        if not isinstance(rail, Guardrail):
            raise ConfigError(
                f"{stage}_guardrails holds {rail!r}, which is not a Guardrail. "
                f'Decorate a function with @guardrail(stage="{stage}").'
            )
        if rail.stage != stage:
            raise ConfigError(
                f"Guardrail {rail.name!r} is for the {rail.stage} stage, but is listed in "
                f"{stage}_guardrails. Move it to {rail.stage}_guardrails."
            )
        if rail not in listed:
            listed.append(rail)
    return tuple(listed)


@lru_cache
def _passes(*switches: bool) -> tuple[tuple[Verdict, ...], tuple[Verdict, ...]]:
    """The verdicts of the built-in rails that are on, for a prompt and an answer that pass."""
    names = [
        "max_input_chars",
        "jailbreak",
        "prompt_injection",
        "secret_leak",
        "pii",
        "system_prompt_leak",
    ]
    on = [name for name, switch in zip(names, switches, strict=True) if switch]
    return (
        tuple(Verdict(name, "input", "allow") for name in on if name in names[:5]),
        tuple(Verdict(name, "output", "allow") for name in on if name in names[3:]),
    )
