"""Where a request's cache breakpoints go, for vendors that cache only up to a breakpoint.

A run's context (recalled notes, retrieved passages) is sent with its prompt, and is gone by the
next turn. A cache entry that holds it is never read again. So a breakpoint must come before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from shirube.messages import Message
from shirube.providers.encoding import Json, dumps
from shirube.providers.protocol import ModelRequest

# No vendor caches fewer than 512 tokens, which is about this many characters.
SHORTEST_PREFIX = 2048
OPENAI_MARKER = b'"prompt_cache_breakpoint":{"mode":"explicit"}'


class Layout(NamedTuple):
    """The messages in the order to send them, and the indexes of those that end in a breakpoint."""

    messages: Sequence[Message]
    breakpoints: tuple[int, ...] = ()


def lay_out(
    messages: Sequence[Message], preamble: int, notes: list[str], *, on_replies: bool
) -> Layout:
    """Breakpoints for a conversation that holds context. Any other needs only the vendor's own.

    Args:
        preamble: The size of the instructions and tools.
        on_replies: Whether the model's own messages can carry a breakpoint.
    """
    found = [at for at, each in enumerate(messages) if each.extra and each.extra.get("context")]
    if not found:
        return Layout(messages)
    start, prompt = found[0], found[-1] + 1
    if prompt == len(messages) or messages[prompt].role != "user":
        return Layout(messages)
    if not _is_cacheable(preamble, [*messages[:start], messages[prompt]]):
        return Layout(messages)

    def includes(prompt: Message) -> bool:
        # Whatever follows the breakpoint is paid for again on the next turn. That is little if it
        # is a short prompt, but not if it is a long one, or the last answer as well.
        return not on_replies or len(prompt.text) >= SHORTEST_PREFIX

    # The last turn's breakpoint is repeated, since a vendor looks only so far back for an entry.
    earlier = next((at for at in reversed(range(start)) if messages[at].role == "user"), None)
    ends = [] if earlier is None else [earlier if includes(messages[earlier]) else earlier - 1]
    if includes(messages[prompt]):
        context, rest = messages[start:prompt], messages[prompt + 1 :]
        messages = [*messages[:start], messages[prompt], *context, *rest]
        notes.append("context sent after the prompt, so that the prompt is cached")
        ends.append(start)
    else:
        ends.append(start - 1)
    return Layout(messages, tuple(at for at in ends if at >= 0))


def _is_cacheable(size: int, messages: Sequence[Message]) -> bool:
    for message in messages:
        size += len(message.text) if isinstance(message.content, str) else SHORTEST_PREFIX
        if size >= SHORTEST_PREFIX:
            return True
    return False


def cache_control(request: ModelRequest, notes: list[str]) -> Json | None:
    """Anthropic's marker, or `None` if caching is off."""
    ttl = request.settings.cache_ttl
    if ttl is None or ttl == 0:
        return None if ttl == 0 else {"type": "ephemeral"}
    if float(ttl) > 3600:
        notes.append(f"cache_ttl sent as 1h, the longest for {request.model}")
    return {"type": "ephemeral", "ttl": "1h"} if float(ttl) > 300 else {"type": "ephemeral"}


def as_marker(control: Json) -> bytes:
    """Anthropic's marker, for `marked`."""
    return b'"cache_control":%b' % dumps(control)


def marked(blocks: bytes, marker: bytes) -> bytes:
    """Encoded blocks of content, with a breakpoint on the last."""
    return b"%b,%b}" % (blocks[:-1], marker)
