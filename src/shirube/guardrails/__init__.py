"""Checks on what goes into an agent, what its tools get and give, and what it answers."""

from shirube.guardrails.custom import (
    Guardrail,
    GuardrailCheck,
    GuardrailResult,
    allow,
    block,
    guardrail,
    redact,
)
from shirube.guardrails.options import Pii, Security
from shirube.guardrails.pii import find_pii

__all__ = [
    "Guardrail",
    "GuardrailCheck",
    "GuardrailResult",
    "Pii",
    "Security",
    "allow",
    "block",
    "find_pii",
    "guardrail",
    "redact",
]
