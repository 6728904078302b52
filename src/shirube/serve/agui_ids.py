"""The ids by which an AG-UI client knows tool calls.

The client files calls by id across its whole thread, and some models reuse their ids in each reply.
So a call keeps the model's id only if the thread does not have it yet. Otherwise its id also says
which run made it, and which of that run's calls it was, so that any replica can work it out again.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from shirube.history import mark
from shirube.messages import Message
from shirube.serve.scope import CallerScope
from shirube.store.records import StoredApproval


class CallIds:
    def __init__(self, scope: CallerScope, taken: Iterable[str]) -> None:
        """`taken` are the ids in the client's messages."""
        self._scope, self._taken = scope, set(taken)

    def for_run(self, run_id: str) -> Callable[[str], str]:
        """A function to give each of a run's calls to, in order, for the client's id."""
        uses = Counter[str]()

        def name(call_id: str) -> str:
            uses[call_id] += 1
            id = f"{_prefix(call_id, run_id)}{uses[call_id]}" if call_id in self._taken else call_id
            self._taken.add(id)
            return id

        return name

    async def of_request(self, request: StoredApproval) -> str:
        """The client's id for the call that a request is about."""
        id, prefix = request.call_id, _prefix(request.call_id, request.run_id)
        is_plain = id in self._taken and not any(each.startswith(prefix) for each in self._taken)
        if is_plain or not self._scope.owns(request):
            return id
        messages = await self._up_to_deferral(request)
        view = self._scope.view_of_session(request.session_id)
        calls = [c.id for m in messages for c in m.tool_calls if not view.is_transfer(c.name)]
        if calls == [id] and (earlier := await self._decided_in(messages)):
            return await self.of_request(earlier)  # It was confirmed, and now waits for staff.
        renamed = f"{prefix}{calls.count(id)}"
        return renamed if renamed in self._taken else id

    async def _up_to_deferral(self, request: StoredApproval) -> list[Message]:
        run = await self._scope.spec.store.runs.get(request.run_id)
        messages = []
        for message in await self._scope.messages(
            request.session_id, run.first_seq if run else 0, None
        ):
            if mark(message, "approval") == request.id:
                break
            if message.run_id == request.run_id:
                messages.append(message)
        return messages

    async def _decided_in(self, messages: list[Message]) -> StoredApproval | None:
        id = next((mark(each, "notice") for each in messages if mark(each, "outcome")), None)
        return await self._scope.spec.store.approvals.get(id) if id else None


def _prefix(call_id: str, run_id: str) -> str:
    return f"{call_id}~{run_id[-12:]}~"
