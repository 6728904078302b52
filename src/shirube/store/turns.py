"""What a run holds while it is its turn in a session. `leases.py` says how that is done."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from shirube.messages import Message
from shirube.store.records import Changes, RunRecord, Window

T = TypeVar("T")


class Turn(Protocol):
    """The sole right to write to one session. It must be ended with `finish` or `release`.

    Attributes:
        messages: The session's messages from `window.start` on, as the turn found them.
        window: Where those begin.
        end: The seq that the next message will have.
        earlier: The record of an earlier attempt with the same run id, if there was one.
    """

    messages: list[Message]
    window: Window
    end: int
    earlier: RunRecord | None

    async def write(self, changes: Changes) -> None:
        """Write all of `changes` or none. Writes are applied in the order of the calls.

        Raises:
            StoreError: The turn has been lost, or the database failed.
            ApprovalError: The claim is on an approval that is not pending. The turn goes on.
        """
        ...

    async def finish(self, changes: Changes, record: RunRecord | None) -> None:
        """Write `changes` and `record`, and pass the turn on. That it does even if it raises."""
        ...

    async def release(self) -> None:
        """Pass the turn on with nothing more to write. This never fails."""
        ...

    async def while_held(self, action: Callable[[], T]) -> T:
        """Call a blocking `action` off the loop, during which the turn cannot be lost."""
        ...
