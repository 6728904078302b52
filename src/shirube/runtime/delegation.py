"""Passes a run from one agent to another. Agents are told apart by name."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from shirube.guardrails.runner import GuardrailConfig
from shirube.messages import Message, ToolCall
from shirube.runtime.gate import Outcome
from shirube.runtime.run import Run
from shirube.runtime.spec import AgentSpec
from shirube.runtime.toolsets import is_transfer, transfer_name
from shirube.tools import Tool
from shirube.tools.results import encode_error


def decide_transfers(
    run: Run, calls: Sequence[ToolCall], offered: Mapping[str, Tool]
) -> tuple[dict[str, Outcome], AgentSpec | None]:
    """The result of each transfer among `calls`, by id, and the target of the first valid one."""
    agent, path = run.state.agent, run.state.path
    outcomes: dict[str, Outcome] = {}
    winner = None
    for call in calls:
        tool = offered.get(call.name)
        if not call.name.startswith("transfer_to_") or (tool and not is_transfer(tool)):
            continue
        target = agent.handoffs.get(call.name) if tool else None
        if any(call.name == transfer_name(earlier.name) for earlier in path):
            refusal = "that agent has already had this conversation. Answer it yourself."
        elif target is None:
            continue  # An unknown tool like any other.
        elif winner:
            refusal = f"the conversation has already gone to {winner.name}."
        elif len(path) > run.entry.max_handoffs:
            refusal = "this run has used all of its handoffs. Answer it yourself."
        else:
            winner, refusal = target, None
            said = json.dumps({"transferred_to": target.name}, ensure_ascii=False)
            outcomes[call.id] = Outcome("ok", said, {"handoff": target.name})
        data = {"tool": call.name, "call_id": call.id, "agent": agent.name}
        with run.recorder.span("handoff", data | {"to": target and target.name}) as trace:
            if refusal:
                trace.error = f"Transfer refused: {refusal}"
                outcomes[call.id] = Outcome("denied", encode_error(trace.error))
    return outcomes, winner


async def hand_off(run: Run, specialist: AgentSpec, *, checked: bool = False) -> None:
    """Make `specialist` active. Its input guardrails see the prompt, unless already `checked`."""
    state, guard = run.state, run.guard
    state.hand_off(specialist)
    features = {**guard.context.features, **specialist.features}
    guard.use_context(replace(guard.context, features=features, agent_name=specialist.name))
    if checked:
        guard.add_rails(specialist.rails)
        return
    await run.drain()
    if state.said:
        await _check_said(run, specialist, state.said, before=guard.rails)
    else:
        state.start(await guard.hand_over(specialist.rails, state.prompt))


async def check_joined(run: Run, joined: Sequence[Message]) -> None:
    """Messages that join a run after a handoff have met only the entry agent's input guardrails."""
    rails = run.entry.rails
    for specialist in run.state.path[1:] if joined else ():
        await _check_said(run, specialist, joined, before=rails)
        rails = run.guard.rails


async def _check_said(
    run: Run, specialist: AgentSpec, said: Sequence[Message], *, before: GuardrailConfig
) -> None:
    for message in said:
        content = run.state.rewritten.get(id(message), message).content
        checked = await run.guard.hand_over(specialist.rails, content, before=before)
        if checked != content:
            run.state.rewrite(message, checked)
