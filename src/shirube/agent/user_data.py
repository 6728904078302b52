"""One user's data, wherever this agent keeps it: its store, memory, graph and bound session."""

from typing import Any

from shirube._concurrency import off_loop
from shirube._options import check_id
from shirube.errors import MemoryStoreError
from shirube.messages import Message, first_user
from shirube.runtime.session_log import user_mark
from shirube.runtime.spec import AgentSpec
from shirube.store import Store


async def forget(spec: AgentSpec, user_id: str) -> None:
    check_id("user_id", user_id)
    try:
        # First, since it waits for a run under way, which goes on writing elsewhere until it ends.
        await _forget_bound(spec, user_id)
    finally:
        await _forget_elsewhere(spec, user_id)


async def export(spec: AgentSpec, user_id: str) -> dict[str, Any]:
    check_id("user_id", user_id)
    data = await spec.store.export(user_id)
    if spec.session and (messages := await _bound_messages(spec, user_id)):
        data["bound_session"] = [message.to_dict() for message in messages]
    if spec.session and (sidecar := spec.session.sidecar):
        async with sidecar:
            data["vault"] |= (await sidecar.export(user_id))["vault"]
    if spec.memory is not None and hasattr(spec.memory, "export"):
        data["memory"] = await off_loop(spec.memory.export, user_id=user_id)
        if _memory_is_in_store(spec):
            del data["memory_notes"]
    if spec.graph:
        data["graph"] = await spec.graph.export(user_id)
        if _same(spec.graph.store, spec.store):
            data = {key: part for key, part in data.items() if not key.startswith("graph_")}
    return data


async def _forget_bound(spec: AgentSpec, user_id: str) -> None:
    if not (session := spec.session):
        return
    if first_user(await session.history()) in (None, user_mark(session.id, user_id)):
        async with session.lease():
            if await _bound_messages(spec, user_id):
                await session.clear()
    if sidecar := session.sidecar:  # It outlasts a file that someone has deleted.
        async with sidecar:
            await sidecar.forget(user_id)


async def _forget_elsewhere(spec: AgentSpec, user_id: str) -> None:
    await spec.store.forget(user_id)
    if spec.graph and _same(spec.graph.store, spec.store):
        spec.graph._forget_traces(user_id)
    elif spec.graph:
        await spec.graph.forget(user_id)
    if spec.memory is not None and not _memory_is_in_store(spec):
        if not hasattr(spec.memory, "forget"):
            raise MemoryStoreError(
                f"The user was erased everywhere but in {type(spec.memory).__name__}, which has "
                "no forget(user_id=). Add that method, or erase them there yourself."
            )
        await off_loop(spec.memory.forget, user_id=user_id)


async def _bound_messages(spec: AgentSpec, user_id: str) -> list[Message]:
    """The bound session's messages, if it is this user's."""
    assert spec.session
    messages = await spec.session.history()
    return messages if first_user(messages) == user_mark(spec.session.id, user_id) else []


def _memory_is_in_store(spec: AgentSpec) -> bool:
    """Whether the store has all of it. A subclass may keep more."""
    from shirube.memory import LocalMemory

    return type(spec.memory) is LocalMemory and _same(spec.memory.store, spec.store)


def _same(one: Store, other: Store) -> bool:
    return one is other or (one.persistent and one.location == other.location)
