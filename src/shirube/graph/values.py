"""What goes into the graph, and what comes out of it."""

from dataclasses import dataclass, field
from datetime import datetime

from shirube.usage import Usage

EARLIEST, LATEST = -62e9, 253e9  # In seconds since the epoch: the years that a date can show.


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that an extractor read in a turn, such as `Finding("USES", "Rust")`.

    Attributes:
        relation: The edge's type. Any name will do; it is stored in `UPPER_SNAKE_CASE`.
        object: The name of the node that the edge points to.
        subject: The name of the node that it starts from, or `None` for the user.
        object_type: What the object is, such as `project`. By default the relation decides.
        subject_type: What the subject is.
        confidence: How sure the extractor is, above 0 and up to 1.
        ended: The user says that this no longer holds.
        instead_of: The name of an earlier value that this one replaces.
        replaces: This replaces an earlier value that the user did not name: the latest one with
            the same relation and topic.
        also: This holds alongside earlier values, even if the relation is single-valued.
        topic: What the object is one choice of, such as `drink`.
    """

    relation: str
    object: str
    subject: str | None = None
    object_type: str = ""
    subject_type: str = ""
    confidence: float = 0.7
    ended: bool = False
    instead_of: str | None = None
    replaces: bool = False
    also: bool = False
    topic: str = ""


@dataclass(frozen=True, slots=True)
class Fact:
    """One edge of a user's graph. Personal data in it is masked as it was in the run.

    Attributes:
        subject: Where the edge starts. The user appears by name once it is known, else as `User`.
        relation: The edge's type, such as `WORKS_ON`.
        object: Where it points.
        confidence: From 0 to 1. Repeats raise it and time lowers it.
        subject_type: What the subject is: `user` for the user.
        object_type: What the object is, such as `project`, `technology` or `place`.
        mentions: How many turns have said it.
        said_at: When it was last said.
        ended_at: When it was replaced or taken back, or `None` while it holds.
        run_id: The run in which it was last said, if that turn came from one.
        session_id: That turn's session.
        source: That turn's text.
    """

    subject: str
    relation: str
    object: str
    confidence: float
    subject_type: str
    object_type: str
    mentions: int
    said_at: datetime
    ended_at: datetime | None
    run_id: str | None
    session_id: str | None
    source: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class GraphStats:
    """What one runtime has done in this process. A job is one message of a user's.

    Attributes:
        queued: Jobs added.
        processed: Jobs whose facts are now in the graph.
        failures: Failed attempts at a job, and steps that could not use the store.
        set_aside: Jobs given up after their last retry. `retry_failed()` queues them again.
        fallbacks: Batches that the rules read because the model's reply was unusable.
        merged: Duplicate nodes merged.
        pruned: Edges deleted for low confidence.
        model_calls: Replies received from the model.
        usage: The tokens of those calls.
        last_error: The latest failure or fallback, in words.
    """

    queued: int = 0
    processed: int = 0
    failures: int = 0
    set_aside: int = 0
    fallbacks: int = 0
    merged: int = 0
    pruned: int = 0
    model_calls: int = 0
    usage: Usage = field(default_factory=Usage)
    last_error: str | None = None
