"""Token counts, in the same terms for every vendor."""

from dataclasses import asdict, dataclass


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens used by one model call or by a whole run.

    Attributes:
        input_tokens: All input, whether or not it was cached.
        output_tokens: All output, reasoning included.
        cache_read_tokens: The part of the input that was read from the vendor's cache.
        cache_write_tokens: The part of the input that was written to it.
        reasoning_tokens: The part of the output that was reasoning.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """Input plus output."""
        return self.input_tokens + self.output_tokens

    def to_dict(self) -> dict[str, int]:
        """Every count, and their total."""
        return {**asdict(self), "total_tokens": self.total_tokens}

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )
