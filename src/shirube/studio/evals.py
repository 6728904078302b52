"""An eval report against its baseline, and a conversation saved as a case."""

import contextlib
import re
from pathlib import Path
from typing import Any

from aiohttp import web
from pydantic import Field

from shirube._concurrency import off_loop
from shirube.agent import service
from shirube.errors import ConfigError
from shirube.evals import Case, Report, compare
from shirube.evals.files import file_stem
from shirube.evals.from_session import read_session
from shirube.studio.context import StudioContext
from shirube.studio.http import Parameters, Refusal, read, reply
from shirube.studio.tenants import context_of

routes = web.RouteTableDef()

_PEEK_BYTES = 4096
_LOOKS_LIKE_A_REPORT = re.compile(rb'"(pass_rate|outcomes)"\s*:')
_FIGURES = ("agent", "created_at", "stopped", "pass_rate", "interval", "pass_k", "cost_usd")


class _Reports(Parameters):
    report: str
    baseline: str | None = None


class _Conversation(Parameters):
    user_id: str | None = None
    session_id: str
    name: str | None = Field(None, min_length=1)


@routes.get("/api/evals")
async def list_reports(request: web.Request) -> web.Response:
    folder = context_of(request).evals
    return reply({"folder": str(folder), "reports": await off_loop(_find_reports, folder)})


@routes.get("/api/evals/report")
async def show_report(request: web.Request) -> web.Response:
    asked = await read(request, _Reports)
    return reply(await off_loop(_compared, context_of(request).evals, asked))


@routes.get("/api/evals/case")
async def preview_case(request: web.Request) -> web.Response:
    studio = context_of(request)
    case = await _case(studio, await read(request, _Conversation))
    return reply({"name": case.name, "yaml": case.to_yaml(), "folder": str(studio.evals)})


@routes.post("/api/evals/case")
async def save_case(request: web.Request) -> web.Response:
    studio = context_of(request)
    case = await _case(studio, await read(request, _Conversation))
    path = studio.evals / f"{file_stem(case.name.strip().lower().replace(' ', '-'))}.yaml"
    if path.exists():
        raise Refusal(409, f"{path} already exists, and was left as it is. Choose another name.")
    case.save(path)
    return reply({"path": str(path)})


async def _case(studio: StudioContext, asked: _Conversation) -> Case:
    agent = studio.needs_agent()
    if not await service.read_session(agent._spec, asked.user_id, asked.session_id):
        raise Refusal(400, "There is nothing to save yet. A case needs a message and its answer.")
    case, _ = await read_session(agent, asked.session_id, asked.user_id, asked.name)
    return case


def _find_reports(folder: Path) -> list[dict[str, Any]]:
    """Those in the current folder, or anywhere in `folder`, the latest first."""
    found = {}
    for path in (*Path().glob("*.json"), *folder.rglob("*.json")):
        with contextlib.suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    start = file.read(_PEEK_BYTES).replace(b"\0", b"")  # It may be in UTF-16.
                if _LOOKS_LIKE_A_REPORT.search(start):
                    found[path.resolve()] = {"path": str(path), "saved_at": path.stat().st_mtime}
    return sorted(found.values(), key=lambda each: each["saved_at"], reverse=True)


def _compared(folder: Path, asked: _Reports) -> dict[str, Any]:
    known = {each["path"] for each in _find_reports(folder)}

    def load(path: str) -> Report:
        if path not in known:
            raise Refusal(404, f"There is no report {path} in the current folder, or in {folder}.")
        return Report.load(path)

    report = load(asked.report)
    baseline = load(asked.baseline) if asked.baseline else None
    comparison = incomparable = None
    try:
        comparison = compare(baseline, report).to_dict() if baseline else None
    except ConfigError as error:
        incomparable = str(error)
    return {
        "report": _figures(report),
        "baseline": baseline and _figures(baseline),
        "comparison": comparison,
        "incomparable": incomparable,
        "cases": _cases(report, baseline.outcomes if baseline else {}),
    }


def _figures(report: Report) -> dict[str, Any]:
    data = report.to_dict()
    graded = sum(map(len, report.outcomes.values()))
    return {
        **{name: data[name] for name in _FIGURES},
        "graded": graded,
        "errors": len(report.errors),
    }


def _cases(report: Report, before: dict[str, list[bool]]) -> list[dict[str, Any]]:
    """Each case, with the first of its trials that did not pass, or else its first."""
    shown = {
        it.case: it for it in sorted(report.trials, key=lambda it: (not it.passed, -it.number))
    }
    return [
        {
            "name": name,
            "outcomes": report.outcomes.get(name),
            "before": before.get(name),
            "trial": (trial := shown.get(name))
            and {
                "number": trial.number,
                "error": trial.error,
                "failures": [[each.expected, each.happened] for each in trial.failures],
                "transcript": trial.transcript(),
            },
        }
        for name in report.outcomes | before
    ]
