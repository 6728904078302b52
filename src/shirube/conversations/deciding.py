"""A user's answer to a request, carried out in the background as the conversation's own run."""

import asyncio
from typing import Any

from shirube.conversations import answering
from shirube.conversations.answering import Caller
from shirube.conversations.live_run import LiveControl
from shirube.conversations.watching import announce, watching
from shirube.errors import ApprovalError, GuardrailTripwireError, ShirubeError
from shirube.runtime import decisions
from shirube.runtime.run import Run
from shirube.store.records import Closed


async def decide(
    caller: Caller,
    id: str,
    answer: Closed,
    result: Any = None,
    *,
    by: str | None = None,
    reason: str | None = None,
) -> None:
    """Returns once the answer is stored, and raises whatever keeps it from being so."""
    stored = caller.stored
    found = await stored.spec.store.approvals.get(id) if isinstance(id, str) else None
    if not found or (found.user_id, found.session_id) != (stored.user_id, stored.session_id):
        raise ApprovalError(f"Conversation {stored.session_id!r} has no pending request {id!r}.")
    request = await decisions.request_for(
        stored.spec, id, answer, by=by or stored.user_id, reason=reason, result=result
    )
    if answer == "withdrawn":
        await decisions.withdraw(Run(stored.spec, request))
        announce(stored.db, stored.key, await stored.head())
        return
    assert request.decision
    request = request._replace(
        deps=await caller.deps(),
        decision=request.decision._replace(has_deps=caller.make_deps is not None),
    )
    claimed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def execute_decision() -> None:
        with watching(stored.db, stored.key) as watch:
            control = LiveControl(stored, watch, first_write=claimed)
            run = control.run_for(request)
            try:
                outcome = await control.drive(run)
                refusal: Exception = ShirubeError(outcome.output)
                if outcome.finish_reason == "blocked":
                    said = outcome.output
                    refusal = GuardrailTripwireError(said, stage="input", reason=said)
            except Exception as error:
                refusal = error
                if claimed.done():
                    answering.log_failure(run, error)
            if not claimed.done():
                claimed.set_exception(refusal)

    answering.start(stored, execute_decision()).add_done_callback(lambda _: claimed.cancel())
    await claimed
