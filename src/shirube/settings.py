"""How a model is asked to answer, in no vendor's terms."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelSettings:
    """Settings for a model call. One that is `None` is left to the vendor.

    Attributes:
        temperature: Sent to the models that accept it.
        max_tokens: The cap on each reply, reasoning included.
        reasoning_effort: Such as `none`, `low`, `medium` or `high`.
    """

    temperature: float | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    tool_choice: str | None = None
