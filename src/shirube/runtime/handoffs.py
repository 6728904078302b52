"""Passes a run from one agent to another. Agents are told apart by name."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shirube.messages import ToolCall
from shirube.runtime.gate import Outcome
from shirube.runtime.run import Run
from shirube.runtime.spec import AgentSpec
from shirube.runtime.toolsets import transfer_name
from shirube.tools.results import encode_error


def decide_transfers(
    run: Run, calls: Sequence[ToolCall]
) -> tuple[dict[str, Outcome], AgentSpec | None]:
    """The result of each transfer among `calls`, by id, and the agent that won. The first does."""
    outcomes: dict[str, Outcome] = {}
    winner = None
    for call in calls:
        if not call.name.startswith("transfer_to_") or call.name in run.equipment.tools:
            continue
        target = run.agent.handoffs.get(call.name)
        if call.name in map(transfer_name, run.path):
            refusal = "that agent has already had this conversation. Answer it yourself."
        elif target is None:
            continue  # An unknown tool like any other.
        elif winner:
            refusal = f"the conversation has already gone to {winner.name}."
        elif len(run.path) > run.entry.max_handoffs:
            refusal = "this run has used all of its handoffs. Answer it yourself."
        else:
            winner, refusal = target, None
            said = json.dumps({"transferred_to": target.name}, ensure_ascii=False)
            outcomes[call.id] = Outcome("ok", said, {"handoff": target.name})
        data = {"tool": call.name, "call_id": call.id, "agent": run.agent.name}
        with run.recorder.span("handoff", data | {"to": target and target.name}) as trace:
            if refusal:
                trace.error = f"Transfer refused: {refusal}"
                outcomes[call.id] = Outcome("denied", encode_error(trace.error))
    return outcomes, winner


async def hand_over(run: Run, specialist: AgentSpec, checked: bool = False) -> None:
    """Make `specialist` active. Its input rails see the prompt, unless already `checked`."""
    run.switch_to(specialist)
    if checked:
        run.screen.rails = specialist.rails.under(run.screen.rails)
        return
    seen = run.rewritten_prompt.content if run.rewritten_prompt else run.prompt
    prompt = await run.screen.hand_over(specialist.rails, seen)
    if prompt != seen and not run.request.ruling:
        run.rewritten_prompt = replace(run.opening, content=prompt)


def reachable(entry: AgentSpec) -> Iterator[list[AgentSpec]]:
    """The shortest path of handoffs to each agent that a run can reach, `entry` first."""
    paths, seen = deque([[entry]]), {id(entry)}
    while paths:
        yield (path := paths.popleft())
        for target in path[-1].handoffs.values():
            if id(target) not in seen and all(target.name != each.name for each in path):
                seen.add(id(target))
                paths.append([*path, target])


def path_to(entry: AgentSpec, name: str) -> list[AgentSpec] | None:
    """The handoffs that lead from `entry` to the agent `name`, or `None` if none do."""
    return next((path[1:] for path in reachable(entry) if path[-1].name == name), None)


def agent_named(entry: AgentSpec, name: str) -> AgentSpec:
    """The agent `name`, or `entry` if no handoff leads there any more."""
    return (path_to(entry, name) or [entry])[-1]
