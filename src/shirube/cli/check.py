"""`shirube check`: a few real calls to each model that an agent can reach. No tool is run."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

from shirube._concurrency import run_blocking, settle
from shirube._options import check_number
from shirube._secrets import strip_secrets
from shirube.agent import Agent
from shirube.agent.service import AgentSpec, declare, own_tools
from shirube.cli import loading, options, output
from shirube.cli.failures import Exit, located
from shirube.cli.text import count, dollars, fields, line
from shirube.context import RunContext
from shirube.model.probes import ModelProbe, Outcome
from shirube.model.targets import Target, fallback_target
from shirube.providers import Schema
from shirube.settings import ModelSettings
from shirube.tools.definition import Tool, as_tool

if TYPE_CHECKING:
    from shirube.model.output import Output

_MODELS_AT_ONCE = 6
_TOOLS_AT_ONCE = 100  # Where middleware chooses among them. OpenAI's Chat takes at most 128.
_SIDE_ROLES = ("classifier", "summaries")  # These get no tools, output type or settings.
_LABELS = {"passed": "ok", "failed": "FAILED", "warning": "warning", "skipped": "skipped"}


class _Use(NamedTuple):
    """One model, as one agent uses it."""

    agent: str
    roles: list[str]
    probe: ModelProbe


def check(
    agent: options.AgentName,
    user: options.User = None,
    deps: options.Deps = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The limit for each check.")] = 60,
    as_json: options.AsJson = False,
) -> Exit:
    """Try each model that the agent can reach, with a few small real calls.

    The calls are billed. No tool is run, and nothing is stored.
    """
    check_number("--timeout", timeout, above=True)
    with output.prints_aside():
        loaded = loading.load_agent(agent)
        report = run_blocking(_check(loaded, user, loading.load_deps(deps), timeout))
    if as_json:
        output.write_json(report)
    else:
        output.write("".join(f"{text}\n" for text in _lines(report)))
    return Exit.DONE if report["passed"] else Exit.FAILED


async def _check(agent: Agent[Any], user: str | None, deps: object, limit: float) -> dict[str, Any]:
    uses: list[_Use] = []
    problems: list[str] = []
    try:
        for spec, answer in dict.fromkeys(_agents(agent._spec)):
            ctx = RunContext(user, deps=deps, features=spec.features, agent_name=spec.name)
            uses += _uses(spec, await _schemas(spec, ctx, problems), answer, limit)
    finally:
        await agent.close()
    uses += _extractor(agent._spec, uses, limit)
    output.note(f"Checking {count(len(uses), 'model')}…", "dim")
    slots = asyncio.Semaphore(_MODELS_AT_ONCE)

    async def run(use: _Use) -> dict[str, Any]:
        async with slots:
            return _result(use, await use.probe.run())

    models = await asyncio.gather(*map(run, uses))
    costs = [model["cost_usd"] for model in models]
    return {
        "passed": not problems and all(model["passed"] for model in models),
        "cost_usd": None if None in costs else sum(costs),
        "problems": problems,
        "models": models,
    }


def _agents(entry: AgentSpec) -> Iterator[tuple[AgentSpec, "Output | None"]]:
    """Each agent with the type of its answer, which after a handoff is the entry agent's."""
    for *_, agent in entry.reachable():
        yield agent, entry.output or agent.output
        for tool in agent.tools.values():
            if tool._agent:
                yield from _agents(tool._agent.spec)


async def _schemas(spec: AgentSpec, ctx: RunContext, problems: list[str]) -> list[Schema]:
    """Every tool that the agent could be offered, enabled or not."""

    def skipped(reason: str) -> None:
        output.note(line(strip_secrets(reason)), "yellow")

    tools = dict(own_tools(spec).by_name)
    try:
        if spec.remote_tools:
            tools = dict(own_tools(spec, await spec.remote_tools.tools(skipped)).by_name)
        for toolset in spec.toolsets:
            tools |= {tool.name: tool for tool in map(as_tool, await settle(toolset.tools(ctx)))}
    except Exception as error:
        advice = " If a toolset needs them, give --user or --deps." if spec.toolsets else ""
        said = strip_secrets(located(error)).rstrip(".")
        problems.append(f"Not all the tools of {spec.name} could be listed: {said}.{advice}")
    tools = {tool.name: tool for tool in _added_by_options(spec)} | tools
    return [declare(tool, masks_pii=spec.rails.masks_pii) for tool in tools.values()]


def _added_by_options(spec: AgentSpec) -> Iterator[Tool]:
    """The tools of Shirube's own middleware. What a user's adds is known only in a run."""
    for method in spec.middleware.prepare:
        owner = getattr(method, "__self__", None)
        if hasattr(owner, "_tool_names") and (tool := getattr(owner, "_tool", None)):
            yield tool


def _uses(
    spec: AgentSpec, tools: list[Schema], answer: "Output | None", timeout: float
) -> list[_Use]:
    size = _TOOLS_AT_ONCE if spec.middleware.prepare else len(tools) or 1
    groups = [tools[start : start + size] for start in range(0, len(tools), size)]
    uses: dict[tuple[int, str], _Use] = {}
    for target, model, role in _models(spec):
        if role in _SIDE_ROLES:  # They come last, so a model that also answers is probed in full.
            probe = ModelProbe(target, model, ModelSettings(), [], None, timeout)
        else:
            probe = ModelProbe(target, model, spec.settings, groups, answer, timeout)
        use = uses.setdefault((id(target.provider), model), _Use(spec.name, [], probe))
        if role not in use.roles:
            use.roles.append(role)
    return list(uses.values())


def _models(spec: AgentSpec) -> Iterator[tuple[Target, str, str]]:
    """Each model with its part: the agent's model, a tier of routing, a fallback, and so on."""
    from shirube.middleware import Summarize
    from shirube.routing.router import TIERS

    primary = spec.models.targets[0]
    for target in spec.models.targets:
        for tier in TIERS if spec.router else ["moderate"]:
            own = tier if spec.router else "model"
            yield target, target.model_for(tier), own if target is primary else "fallback"
    if spec.router and spec.router.mode != "heuristic":
        yield primary, primary.model_for("classifier"), "classifier"
    for method in spec.middleware.prepare:
        if isinstance(owner := getattr(method, "__self__", None), Summarize) and owner._model:
            target = fallback_target(owner._model, primary)
            yield target, target.model_for("simple"), "summaries"


def _extractor(spec: AgentSpec, uses: list[_Use], timeout: float) -> list[_Use]:
    """The graph's model, if it has one of its own."""
    pipeline = spec.graph._pipeline if spec.graph else None
    if not (pipeline and pipeline.models and pipeline.settings.extractor == "model"):
        return []
    target = pipeline.models.targets[0]
    model = target.model_for("simple")
    if any(
        use.probe.target.provider is target.provider and use.probe.model == model for use in uses
    ):
        return []
    probe = ModelProbe(target, model, ModelSettings(), [], None, timeout)
    return [_Use(spec.name, ["graph"], probe)]


def _result(use: _Use, outcomes: list[Outcome]) -> dict[str, Any]:
    probe = use.probe
    described = probe.target.describe(probe.model)
    return {
        "agent": use.agent,
        "roles": use.roles,
        **{key: described.get(key) for key in ("model", "provider", "server")},
        "passed": all(outcome.status != "failed" for outcome in outcomes),
        "checks": [asdict(outcome) for outcome in outcomes],
        "notes": list(probe.notes),
        "tokens": probe.totals.usage.total_tokens,
        "cost_usd": probe.totals.cost_usd(),
    }


def _lines(report: dict[str, Any]) -> Iterator[str]:
    models = report["models"]
    for model in models:
        who = f"{model['agent']}: {', '.join(model['roles'])}"
        yield fields(model["model"], model["server"] or model["provider"], who)
        for outcome in model["checks"]:
            yield f"  {_LABELS[outcome['status']]:8}{outcome['name']}"
            yield from (
                f"{'':10}{line(outcome[key])}" for key in ("problem", "mend") if outcome[key]
            )
        yield from (f"  {'note':8}{line(note)}" for note in model["notes"])
        cost = model["cost_usd"]
        price = (
            "price unknown: give the provider like= or price=" if cost is None else dollars(cost)
        )
        yield f"  {'cost':8}{fields(count(model['tokens'], 'token'), price)}\n"
    yield from (f"FAILED  {line(problem)}\n" for problem in report["problems"])
    passed = sum(model["passed"] for model in models)
    known = sum(model["cost_usd"] or 0 for model in models)
    total = f"{dollars(known)}{' where the price is known' if report['cost_usd'] is None else ''}"
    yield f"{passed} of {count(len(models), 'model')} passed. Cost: {total}."
