"""The questions that the documents did not answer, read from a store's run records."""

from collections import defaultdict
from dataclasses import dataclass, field

from shirube._concurrency import off_loop
from shirube.guardrails.placeholders import split_off_placeholders
from shirube.search import terms
from shirube.store import Store, ratings
from shirube.store.records import RunRecord

CITATIONS_DETAIL = "citations"  # In the record of a run that had knowledge: how many it made.

_PAGE = 500
_ALIKE = 0.5  # The share of two questions' terms that both must have.
_MOST_TERMS = 20
_MOST_COMPARED = 200  # For each term, the groups that a question is compared with.
# A message of these words alone asks nothing.
_COURTESY = """
afternoon awesome bye cheers cool evening fine good goodbye great hello help hey hi lot many morning
much need nice ok okay perfect please sorry sure tell thank thanks thx want yeah yes
"""


@dataclass(slots=True)
class Gap:
    """Questions that are worded alike, and were not answered well.

    Attributes:
        question: The latest of them, masked.
        uncited: How many of the answers cited nothing.
        rated_down: How many were rated down.
        run_ids: Their runs, newest first.
    """

    question: str
    uncited: int = 0
    rated_down: int = 0
    run_ids: list[str] = field(default_factory=list)


async def find_gaps(store: Store, *, agent: str | None = None, runs: int = 10_000) -> list[Gap]:
    """The gaps among the latest `runs` of one agent or of all, the most often asked first."""
    disliked = {rating.run_id for rating in await ratings.latest(store._db, score=-1, limit=runs)}
    found: list[tuple[RunRecord, bool, bool]] = []
    last = None
    for done in range(0, runs, _PAGE):
        size = min(_PAGE, runs - done)
        page = await store.runs.list(agent=agent, status="completed", before=last, limit=size)
        for last in page:
            uncited, rated_down = last.details.get(CITATIONS_DETAIL) == 0, last.id in disliked
            # The run that carries out a decision has no fingerprint, as it has no question.
            uncited = uncited and bool(last.fingerprint)
            if uncited or rated_down:
                found.append((last, uncited, rated_down))
        if len(page) < size:
            break
    gaps: list[Gap] = await off_loop(_grouped, found)
    return sorted(gaps, key=lambda gap: (-len(gap.run_ids), -gap.rated_down))


def _grouped(found: list[tuple[RunRecord, bool, bool]]) -> list[Gap]:
    """Each question joins the group whose first question is most like it, or starts one."""
    courtesy = set(terms(_COURTESY))
    groups: list[tuple[set[str], Gap]] = []
    holding: dict[str, list[int]] = defaultdict(list)
    for run, uncited, rated_down in found:
        words = terms(split_off_placeholders(run.prompt)[0])
        # Numbers are mostly those of orders, which differ each time that a question is asked.
        asked = {*[w for w in words if w not in courtesy and not w.isdigit()][:_MOST_TERMS]}
        if not (asked or rated_down):
            continue
        asked = asked or {run.prompt}
        near = sorted({at for term in asked for at in holding[term][:_MOST_COMPARED]})
        likeness = {at: len(asked & groups[at][0]) / len(asked | groups[at][0]) for at in near}
        at = max(near, key=likeness.__getitem__, default=None)
        if at is None or likeness[at] < _ALIKE:
            at = len(groups)
            groups.append((asked, Gap(run.prompt)))
            for term in asked:
                holding[term].append(at)
        gap = groups[at][1]
        gap.uncited += uncited
        gap.rated_down += rated_down
        gap.run_ids.append(run.id)
    return [gap for _, gap in groups]
