"""What only the studio asks of a store. Text in the answers is masked, as it is stored."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from shirube.conversations import transcript
from shirube.conversations.timeline import Item, Logged
from shirube.history import mark
from shirube.store import feed, ratings
from shirube.store.database import Database, Statement
from shirube.store.encoding import from_json, message_from_json
from shirube.store.ratings import StoredRating
from shirube.store.records import RunRecord, StoredApproval

_TITLE_CHARS = 200
_RESULT_CHARS = 2000
# A decision adds three messages: a notice that names its request, the call, and the result.
_DECISION = f"""
SELECT body FROM messages WHERE {feed.SESSION} AND seq >= (
    SELECT seq FROM messages WHERE {feed.SESSION} AND body LIKE ? ORDER BY seq DESC LIMIT 1)
ORDER BY seq LIMIT 3"""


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
        reads.append(Statement(_DECISION, (*key, *key, f'%"notice":"{request.id}"%')))
        reads.append(feed.read_head(key, db.now))
    found = await db.read(*reads) if reads else []
    outcomes = {}
    for request, rows, head in zip(requests, found[::2], found[1::2], strict=True):
        if not rows:
            continue
        notice, *following = [message_from_json(body) for (body,) in rows]
        if mark(notice, "outcome") in ("withdrawn", "superseded"):
            continue
        if result := next((it for it in following if it.role == "tool"), None):
            status, text = mark(result, "status") or "ok", result.text[:_RESULT_CHARS]
        else:
            status, text = "running" if feed.head_from(head).holder else "unknown", None
        outcomes[request.id] = Outcome(status, text, notice.run_id)
    return outcomes


async def count_waiting_for_staff(db: Database) -> int:
    waiting = f"escalated_at IS NOT NULL AND staff IS NULL AND expires_at > {db.now}"
    [[(count,)]] = await db.read(Statement(f"SELECT count(*) FROM sessions WHERE {waiting}"))
    return int(count)


async def ratings_of(db: Database, runs: Sequence[RunRecord]) -> dict[str, list[StoredRating]]:
    """The ratings of these runs' answers, by run id."""
    sql = f"{ratings.SELECT} WHERE {feed.SESSION} AND run_id = ?"
    reads = [Statement(sql, (run.user_id or "", run.session_id, run.id)) for run in runs]
    found = defaultdict[str, list[StoredRating]](list)
    for run, rows in zip(runs, await db.read(*reads) if reads else (), strict=True):
        found[run.id] += map(StoredRating._make, rows)
    return found


async def runs_of_notes(db: Database, user_id: str, ids: Sequence[str]) -> dict[str, str]:
    """For each of these notes, a run in which it was said, if there was one."""
    sql = f"""
        SELECT digest, max(run_id) FROM memory_sources
        WHERE user_id = ? AND run_id <> '' AND digest IN ({", ".join("?" * len(ids))})
        GROUP BY digest"""
    return dict((await db.read(Statement(sql, (user_id, *ids))))[0]) if ids else {}


async def titled_sessions(
    db: Database, user_id: str | None, skip: int, limit: int
) -> list[dict[str, Any]]:
    """A user's sessions, the latest first."""
    sql = f"""
        SELECT session_id, updated_at, title, {transcript.TITLE_SOURCES} FROM sessions
        WHERE user_id = ? AND length + updates > 0
        ORDER BY updated_at DESC, session_id LIMIT ? OFFSET ?"""
    [rows] = await db.read(Statement(sql, (user_id or "", limit, skip)))
    return [
        {"id": id, "updated_at": updated_at, "title": title or _opening(first, first_sent)}
        for id, updated_at, title, first, first_sent in rows
    ]


async def knowledge_names(db: Database) -> list[str]:
    [rows] = await db.read(Statement("SELECT DISTINCT name FROM knowledge_documents ORDER BY name"))
    return [name for (name,) in rows]


def _opening(first: str | None, first_sent: str | None) -> str:
    items: list[Item] = [Logged(0, message_from_json(first), None, None)] if first else []
    items += [feed.Entry("user", from_json(first_sent))] if first_sent else []
    said = (transcript.content_of(item).text for item in items if transcript.is_shown(item))
    return " ".join(next(said, "").split())[:_TITLE_CHARS]
