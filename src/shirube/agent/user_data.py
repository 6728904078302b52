"""One user's data, wherever this agent keeps it: its store, memory, graph and bound session."""

from typing import Any

from shirube._concurrency import off_loop
from shirube.agent.requests import check_id
from shirube.errors import MemoryStoreError
from shirube.messages import Message
from shirube.runtime.conversation import first_user, user_mark
from shirube.runtime.spec import AgentSpec


async def forget(spec: AgentSpec, user_id: str) -> None:
    check_id("user_id", user_id)
    await spec.store.forget(user_id)
    if spec.graph and spec.graph.store is spec.store:
        spec.graph._forget_traces(user_id)
    elif spec.graph:
        await spec.graph.forget(user_id)
    if spec.session:
        async with spec.session.turn():
            if await _bound_messages(spec, user_id):
                await spec.session.clear()
    if spec.memory and getattr(spec.memory, "store", None) is not spec.store:
        if not hasattr(spec.memory, "forget"):
            raise MemoryStoreError(
                f"The user was erased everywhere but in {type(spec.memory).__name__}, which has "
                "no forget(user_id=). Add that method, or erase them there yourself."
            )
        await off_loop(spec.memory.forget, user_id=user_id)


async def export(spec: AgentSpec, user_id: str) -> dict[str, Any]:
    check_id("user_id", user_id)
    data = await spec.store.export(user_id)
    if spec.session and (messages := await _bound_messages(spec, user_id)):
        data["bound_session"] = [message.to_dict() for message in messages]
    if spec.memory and hasattr(spec.memory, "export"):
        data["memory"] = await off_loop(spec.memory.export, user_id=user_id)
    if spec.graph:
        data["graph"] = await spec.graph.export(user_id)
    return data


async def _bound_messages(spec: AgentSpec, user_id: str) -> list[Message]:
    """The bound session's messages, if it is this user's."""
    assert spec.session
    messages = await spec.session.history()
    return messages if first_user(messages) == user_mark(spec.session.id, user_id) else []
