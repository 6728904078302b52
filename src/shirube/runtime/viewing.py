"""What the person in a conversation may see of it.

Inside, personal data is placeholders, and none of those leaves: the user's own values come back,
and other people's are partly hidden, exactly as in an answer.
"""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from shirube.citations import Citation, citations_of, without_restricted
from shirube.context import RunContext
from shirube.guardrails.placeholders import Placeholders
from shirube.guardrails.runner import GuardrailRunner, unfenced
from shirube.history import is_from_runtime, mark
from shirube.messages import Image, Message, ToolCall
from shirube.runtime.session_log import vault_for, vault_owner
from shirube.runtime.spec import AgentSpec
from shirube.runtime.toolsets import transfer_name
from shirube.store.records import Owner, StoredApproval
from shirube.store.vault import Vault

# How a result of `search_conversation` begins. It quotes staff's notes, events and tools' errors.
_EXCERPTS = '[{"earlier_turn":'


class RunView:
    """A run's tool calls as they happen. It knows values that the run has not yet saved."""

    def __init__(self, guard: GuardrailRunner, *, tool_details: bool) -> None:
        self._guard, self._tool_details = guard, tool_details

    async def arguments(self, masked: str) -> str:
        return await self._show(masked, in_json=True) if self._tool_details else "{}"

    async def result(self, masked: str, status: str) -> str:
        return await self.show(_result_text(masked, status, tool_details=self._tool_details))

    async def show(self, masked: str) -> str:
        return await self._show(masked, in_json=_looks_like_json(masked))

    async def _show(self, masked: str, *, in_json: bool) -> str:
        self._guard.notice(masked)
        await self._guard.look_up()
        return self._guard.show(masked, in_json=in_json)


class SessionView:
    """What is stored of one user's session."""

    def __init__(
        self, spec: AgentSpec, user_id: str | None, session_id: str, *, tool_details: bool
    ) -> None:
        self._spec, self._tool_details = spec, tool_details
        self._owner, self._vault = vault_owner(user_id, session_id), vault_for(spec, session_id)
        self._guards: dict[str | None, GuardrailRunner] = {}
        team = [path[-1] for path in spec.reachable()]
        tools = {name for agent in team for name in agent.tools}  # Such as `transfer_to_savings`.
        self._transfers = {transfer_name(agent.name) for agent in team} | {"transfer_to_human"}
        self._transfers -= tools

    async def messages(self, stored: Sequence[Message], limit: int) -> list[dict[str, Any]]:
        """The first `limit` of `stored`, without what the loop wrote for the model alone."""
        kept = [
            message
            for message, following in zip(stored[:limit], [*stored[1:], None], strict=False)
            if not self._is_internal(message) and not (following and mark(following, "repair"))
        ]
        texts = [text for message in kept for text in (message.text, *_cited_texts(message))]
        await self.learn([*texts, *(call.arguments for each in kept for call in each.tool_calls)])
        seen = map(self._message, kept)
        return [each for each in seen if each["role"] != "assistant" or _says_something(each)]

    async def arguments(self, approval: StoredApproval) -> dict[str, Any]:
        """A user always sees those of their own request, to judge it or to carry it out."""
        if not (self._tool_details or approval.decider == "user"):
            return {}
        shown = await self._show(approval.arguments, approval.agent, in_json=True)
        arguments: dict[str, Any] = json.loads(shown, parse_constant=str)
        return arguments

    async def text(self, message: Message) -> str:
        """What a message says. For a tool's result, it is as much as the user may read."""
        await self.learn([message.text])
        return self._text(message)

    async def citations(self, reply: Message) -> list[Citation]:
        if texts := _cited_texts(reply):
            await self.learn(texts)
        return self._citations(reply)

    async def call_arguments(self, call: ToolCall, agent: str | None) -> str:
        return await self._show(call.arguments, agent, in_json=True) if self._tool_details else "{}"

    def is_transfer(self, tool: str | None) -> bool:
        return tool in self._transfers

    async def guard(self) -> GuardrailRunner:
        """The entry agent's guardrails, with this session's vault."""
        if not self._guards:
            placeholders = Placeholders(await self._vault.key(), self._owner)
            look_up = partial(_look_up, self._vault, self._owner, placeholders)
            self._guards[None] = GuardrailRunner(
                self._spec.rails, RunContext(), placeholders, _ignore, look_up
            )
        return self._guards[None]

    async def learn(self, texts: Iterable[str]) -> None:
        """Look up the placeholders of all these texts at once."""
        guard = await self.guard()
        for text in texts:
            guard.notice(text)
        await guard.look_up()

    async def _show(self, masked: str, agent: str | None, *, in_json: bool) -> str:
        await self.learn([masked])
        return self._guard(agent).show(masked, in_json=in_json)

    def _is_internal(self, message: Message) -> bool:
        if mark(message, "rewound"):
            return True
        if message.role == "tool":
            return message.name in self._transfers
        return message.role == "system" or is_from_runtime(message)

    def _guard(self, agent: str | None) -> GuardrailRunner:
        """A specialist may be stricter than the entry agent about what is shown."""
        if agent not in self._guards:
            entry = self._guards[None]
            rails = entry.rails
            for specialist in self._spec.path_to(agent or "") or ():
                rails = specialist.rails.under(rails)
            self._guards[agent] = GuardrailRunner(rails, entry.context, entry.placeholders, _ignore)
        return self._guards[agent]

    def _text(self, message: Message) -> str:
        text = message.text
        if message.role == "tool":
            text = _result_text(
                text, mark(message, "status") or "ok", tool_details=self._tool_details
            )
        in_json = message.role != "user" and _looks_like_json(text)
        return self._guard(message.agent).show(text, in_json=in_json)

    def _citations(self, reply: Message) -> list[Citation]:
        return [each._with_texts(self._guard(reply.agent).show) for each in citations_of(reply)]

    def _message(self, message: Message) -> dict[str, Any]:
        assert message.role != "system"
        guard, status = self._guard(message.agent), mark(message, "status")
        seen: dict[str, Any] = {
            "role": message.role,
            "content": self._text(message),
            "created_at": message.created_at.isoformat() if message.created_at else None,
            "run_id": message.run_id,
            "agent": message.agent,
        }
        if message.role == "tool":
            seen["tool_call_id"], seen["status"] = message.tool_call_id or "", status or "ok"
        elif not isinstance(message.content, str):
            seen["attachments"] = [
                {
                    "type": "image" if isinstance(p, Image) else "document",
                    "media_type": p.media_type,
                }
                for p in message.content
                if not isinstance(p, str)
            ]
        if cited := self._citations(message):
            seen["citations"] = [citation.to_public() for citation in cited]
        if calls := [call for call in message.tool_calls if call.name not in self._transfers]:
            seen["tool_calls"] = [self._call(call, guard) for call in calls]
        return seen

    def _call(self, call: ToolCall, guard: GuardrailRunner) -> dict[str, Any]:
        arguments = guard.show(call.arguments, in_json=True) if self._tool_details else "{}"
        return {"id": call.id, "name": call.name, "arguments": arguments}


async def _look_up(vault: Vault, owner: Owner, placeholders: Placeholders) -> None:
    placeholders.learn(await vault.load(owner, placeholders.wanted))


def _result_text(masked: str, status: str, *, tool_details: bool) -> str:
    """Any result but `ok` is an exception's text or a note to the model, so it is not shown."""
    if status != "ok" or not tool_details:
        return json.dumps({"status": status})
    text = unfenced(masked)
    if text.startswith(_EXCERPTS):
        return json.dumps({"status": status})
    return without_restricted(text)


async def shown_citations(guard: GuardrailRunner, reply: Message) -> list[Citation]:
    """A reply's citations, with personal data as its own text shows it."""
    for text in _cited_texts(reply):
        guard.notice(text)
    await guard.look_up()
    return [citation._with_texts(guard.show) for citation in citations_of(reply)]


def _cited_texts(reply: Message) -> list[str]:
    return [json.dumps(cited)] if (cited := mark(reply, "citations")) else []


def _says_something(message: dict[str, Any]) -> bool:
    return bool(message["content"] or "tool_calls" in message)


def _looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "[", '"'))


def _ignore(_: object) -> None:
    """Showing a text makes no verdict."""
