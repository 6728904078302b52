"""Text on its way into a conversation from outside a run, and out of it to the user."""

from collections.abc import Iterable, Mapping
from typing import Any

from shirube.approvals import ApprovalRequest
from shirube.context import RunContext
from shirube.conversations.stored import Stored
from shirube.guardrails.placeholders import UnknownPlaceholder
from shirube.messages import Content, Message
from shirube.runtime.requests import request_with
from shirube.runtime.viewing import SessionView
from shirube.store import approvals, runs
from shirube.store.database import Statement
from shirube.store.records import StoredApproval, VaultEntry
from shirube.usage import Usage


class Viewer(SessionView):
    """Masks and unmasks text. It caches the values that it looks up, so make one for each use."""

    def __init__(self, stored: Stored, *, tool_details: bool = True) -> None:
        super().__init__(stored.spec, stored.user_id, stored.session_id, tool_details=tool_details)
        self._stored = stored

    async def check_prompt(
        self, prompt: Content, deps: Any, metadata: Mapping[str, Any]
    ) -> Content:
        """The prompt after the input guardrails, which raise if they block it."""
        stored, guard = self._stored, await self.guard()
        context: RunContext = RunContext(
            stored.user_id,
            stored.session_id,
            metadata=metadata,
            deps=deps,
            features=stored.spec.features,
            agent_name=stored.spec.name,
        )
        guard.use_context(context)
        return await guard.prompt(prompt)

    async def mask(self, text: str, *, own: bool) -> str:
        """With `own`, the user may be shown its values whole. Without, valid JSON stays valid."""
        message = Message("user" if own else "tool", text)
        return (await (await self.guard()).outside_history([message]))[0].text

    def take_values(self) -> dict[str, VaultEntry]:
        """The values behind the placeholders that masking has made. Save them with the text."""
        return self._guards[None].placeholders.take_unsaved() if self._guards else {}

    async def restore(self, masked_json: str) -> str:
        """The JSON with its real values, or still masked if the vault has lost one."""
        await self.learn([masked_json])
        try:
            return (await self.guard()).placeholders.restore(masked_json, in_json=True)
        except UnknownPlaceholder:
            return masked_json

    def read_pending(self) -> Statement:
        return approvals.pending_in(self._stored.key, self._stored.db.now)

    async def requests(self, rows: Iterable[tuple[Any, ...]]) -> list[ApprovalRequest]:
        return [await self.request(approvals.from_row(row)) for row in rows]

    async def request(self, stored: StoredApproval) -> ApprovalRequest:
        return request_with(stored, await self.arguments(stored))

    async def outcome_of(self, run_id: str) -> tuple[Usage | None, list[ApprovalRequest]]:
        """What a run used, if it has a record, and the requests that it made."""
        stored = self._stored
        usage, made = await stored.db.read(
            runs.read_usage(stored.key, run_id), approvals.of_run(stored.key, run_id)
        )
        return Usage(*usage[0]) if usage else None, await self.requests(made)
