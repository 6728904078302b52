"""What only the studio asks of a store. Text in the answers is masked, as it is stored."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from shirube.conversations import transcript
from shirube.history import mark
from shirube.store import feed, listing, ratings, transcripts
from shirube.store.database import Database
from shirube.store.encoding import message_from_json
from shirube.store.ratings import StoredRating
from shirube.store.records import RunRecord, StoredApproval

_TITLE_CHARS = 200
_RESULT_CHARS = 2000


class Outcome(NamedTuple):
    """What became of a decided call: a tool result's `status`, or `running`."""

    status: str
    result: str | None
    run_id: str | None


async def outcomes_of(db: Database, requests: Sequence[StoredApproval]) -> dict[str, Outcome]:
    """By request id. One that led to no call, or whose session is not in the store, is left out."""
    reads = []
    for request in requests:
        key = (request.user_id or "", request.session_id)
        reads.append(transcripts.messages_of_decision(key, request.id))
        reads.append(feed.read_head(key, db.now))
    found = await db.read(*reads) if reads else []
    outcomes = {}
    for request, rows, head in zip(requests, found[::2], found[1::2], strict=True):
        if not rows:
            continue
        notice, *following = [message_from_json(body) for _, body in rows]
        if mark(notice, "outcome") in ("withdrawn", "superseded"):
            continue
        if result := next((it for it in following if it.role == "tool"), None):
            status, text = mark(result, "status") or "ok", result.text[:_RESULT_CHARS]
        else:
            status, text = "running" if feed.head_from(head).holder else "unknown", None
        outcomes[request.id] = Outcome(status, text, notice.run_id)
    return outcomes


async def ratings_of(db: Database, runs: Sequence[RunRecord]) -> dict[str, list[StoredRating]]:
    """The ratings of these runs' answers, by run id."""
    reads = [ratings.of_run((run.user_id or "", run.session_id), run.id) for run in runs]
    found = defaultdict[str, list[StoredRating]](list)
    for run, rows in zip(runs, await db.read(*reads) if reads else (), strict=True):
        found[run.id] += map(StoredRating._make, rows)
    return found


async def titled_sessions(
    db: Database, user_id: str | None, skip: int, limit: int
) -> list[dict[str, Any]]:
    """A user's sessions, the latest first."""
    return [
        {"id": it.session_id, "updated_at": it.head.updated_at, "title": _title(it)}
        for it in await listing.sessions_of(db, user_id, skip=skip, limit=limit)
    ]


def _title(listed: listing.Listed) -> str:
    prompt = transcript.opening_prompt(listed.opening)
    return listed.head.title or " ".join(prompt.text.split() if prompt else ())[:_TITLE_CHARS]
