"""What a run does with memory: recall before the model is asked, and remember afterwards."""

import contextlib
import copy
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, cast

from shirube._concurrency import off_loop
from shirube._options import refuse_unknown
from shirube.errors import ConfigError, MemoryStoreError
from shirube.memory.block import BUDGET, Block, Entry, Recalled
from shirube.memory.local import LocalMemory
from shirube.memory.mem0 import Mem0Memory
from shirube.memory.notes import speaker
from shirube.memory.protocol import MemoryProvider, without_secrets
from shirube.memory.sentences import is_question, sentences, without_guesses
from shirube.messages import Message, timestamp
from shirube.store.notes import Note
from shirube.store.shared_trips import together
from shirube.store.store import Store

__all__ = ["Recalled", "recall", "remember", "resolve_memory"]

_HITS = 20
_LOCAL_HITS = 50

_OPTIONS = {"in-memory": (), "mem0": ("api_key", "base_url"), "custom": ("instance",)}


def resolve_memory(value: object, store: Store) -> MemoryProvider | None:
    """The backend that an agent's `memory=` stands for. `store` is the agent's."""
    if value is None or value is False:
        return None
    if value is True:
        return LocalMemory(store)
    if isinstance(value, str | Mapping) and not hasattr(value, "search"):
        value = _named({"provider": value} if isinstance(value, str) else value)
    if isinstance(value, type):
        raise ConfigError(f"memory= needs an instance: write {value.__name__}(), with brackets.")
    if not all(callable(getattr(value, method, None)) for method in ("search", "add")):
        raise ConfigError(
            "memory= takes True, 'in-memory', 'mem0' or an object with the methods search() and "
            f"add(), not a value of type {type(value).__name__}."
        )
    if type(value) is LocalMemory:
        return _in_tenant(value, store)
    if isinstance(value, LocalMemory):
        value._adopt(store)
    _check_tenant(value, store)
    return cast(MemoryProvider, value)


def _in_tenant(memory: LocalMemory, store: Store) -> LocalMemory:
    """`memory`, or for an agent in a tenant, a copy that keeps its notes in that tenant."""
    memory._adopt(store._root)
    home = memory.store._beside(store, "This memory")
    if home is not memory.store:
        memory = copy.copy(memory)
        memory._store = home
    return memory


def _check_tenant(memory: object, store: Store) -> None:
    """Other backends know a user only by an id, which two tenants may both use."""
    owner = memory.store if isinstance(memory, LocalMemory) else memory
    if store.tenant_name not in (None, getattr(owner, "tenant_name", None)):
        raise ConfigError(
            f"{type(memory).__name__} would mix the users of the tenant {store.tenant_name!r} with "
            "those of others. Use memory=True, or give each tenant a backend of its own, with a "
            "tenant_name attribute that names it."
        )


def _named(options: Mapping[str, Any]) -> object:
    kind = options.get("provider")
    if not isinstance(kind, str) or kind not in _OPTIONS:
        raise ConfigError(
            f"There is no memory provider {kind!r}. Use 'in-memory', 'mem0', 'custom' with an "
            "'instance', or memory=True to keep notes in the agent's store=."
        )
    refuse_unknown(f"The {kind!r} memory", options, ("provider", *_OPTIONS[kind]))
    if kind == "in-memory":
        return LocalMemory(Store())
    if kind == "mem0":
        return Mem0Memory(**{key: options[key] for key in _OPTIONS[kind] if key in options})
    if "instance" not in options:
        raise ConfigError("The 'custom' memory needs an 'instance' with search() and add().")
    return options["instance"]


async def recall(
    provider: MemoryProvider, *, query: str, user_id: str, window: Sequence[Message]
) -> Recalled:
    """The block of notes for a prompt, without those that `window` already shows the model.

    Raises:
        MemoryStoreError: The backend failed, in whatever way.
    """
    block = Block(query, window)
    with _failing_as("search", provider):
        if isinstance(provider, LocalMemory) and type(provider).search is LocalMemory.search:
            hits, preferences, recent = await _local_notes(provider, query, user_id)
            texts = [note.text for note in hits + preferences + recent] + [m.text for m in window]
            if sum(map(len, texts)) > 10 * BUDGET:
                await off_loop(_fill, block, hits, preferences, recent)
            else:
                _fill(block, hits, preferences, recent)
        else:
            query = without_secrets(query)
            found = await off_loop(provider.search, query=query, user_id=user_id, limit=_HITS)
            block.fill(_foreign_entries(found))
    return block.finish()


async def remember(
    provider: MemoryProvider,
    *,
    messages: Sequence[Message],
    user_id: str,
    agent_id: str | None,
    run_id: str | None,
    session_id: str | None,
) -> None:
    """Add one turn: the prompt and the answer.

    Raises:
        MemoryStoreError: The backend failed, in whatever way.
    """
    ids: dict[str, Any] = {"user_id": user_id, "agent_id": agent_id, "run_id": run_id}
    with _failing_as("add", provider):
        if isinstance(provider, LocalMemory):
            messages = await provider._news(messages, user_id)
            if type(provider).add is LocalMemory.add:  # An override need only fit the protocol.
                ids["session_id"] = session_id
        elif isinstance(provider, Mem0Memory):
            messages = [
                replace(m, content=without_guesses(m.text)) if m.role == "assistant" else m
                for m in messages
            ]
        else:
            messages = [replace(m, content=without_secrets(m.text), extra=None) for m in messages]
        await off_loop(provider.add, messages=messages, **ids)


async def _local_notes(
    memory: LocalMemory, query: str, user_id: str
) -> tuple[list[Note], list[Note], list[Note]]:
    """The best hits, the newest preferences, and the newest of all that the user said."""
    reads: list[Coroutine[Any, Any, Any]] = [
        memory._ranked(query, user_id, _LOCAL_HITS),
        memory._standing(user_id, _LOCAL_HITS),
    ]
    ranked, (preferences, recent) = await together(reads)
    return [note for note, _ in ranked], preferences, recent


def _fill(block: Block, hits: list[Note], preferences: list[Note], recent: list[Note]) -> None:
    """Give each kind of note its turn at the budget. Only the last is there to use it up."""
    said = [_entry(note) for note in hits if note.role == "user"]
    answers = [_entry(note) for note in hits if note.role == "assistant"]
    # "Coffee instead" shares no word with a question about tea, yet must be shown with the tea.
    block.fill(map(_entry, preferences), share=0.15)
    # An assistant says much more than its user, and must not crowd the user out.
    block.fill(answers[:3], share=0.25)
    block.fill(said, share=0.45)
    block.fill(map(_entry, preferences), share=0.2)
    block.fill(said)
    block.fill(map(_entry, preferences))
    block.fill(answers, share=0.25)
    block.fill(_entry(note) for note in recent if not all(map(is_question, sentences(note.text))))


def _entry(note: Note) -> Entry:
    return Entry(note.text, speaker(note), note.said_at, note.seq)


def _foreign_entries(found: Any) -> Iterator[Entry]:
    if isinstance(found, str | Mapping):
        raise TypeError(f"search() must return a list of hits, not a {type(found).__name__}")
    text: object
    for number, hit in enumerate(found or ()):
        if isinstance(hit, str):
            text, when = hit, None
        elif isinstance(hit, Mapping):
            text = next((hit[key] for key in ("text", "memory", "content") if key in hit), None)
            when = hit.get("created_at")
        else:
            text, when = getattr(hit, "text", None), getattr(hit, "created_at", None)
        if not isinstance(text, str):
            raise TypeError("each hit must be a MemoryHit, a string or a dict with a 'text'")
        when = datetime.fromisoformat(when) if isinstance(when, str) else when
        yield Entry(text, None, timestamp(when) if isinstance(when, datetime) else when, number)


@contextlib.contextmanager
def _failing_as(method: str, provider: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        said = f"{type(provider).__name__}.{method}() failed: {type(error).__name__}: {error}"
        message = str(error) if isinstance(error, MemoryStoreError) else said
        # Not chained, because a backend's own error may quote its key.
        raise MemoryStoreError(without_secrets(message)) from None
