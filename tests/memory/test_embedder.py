import asyncio
import threading

import pytest

from shirube.errors import ConfigError, MemoryStoreError
from shirube.memory import LocalMemory
from shirube.store import Store
from tests.memory.turns import SECRET, found, say


def by_topic(*topics):
    return lambda texts: [[any(w in text for w in topic) for topic in topics] for text in texts]


PETS, FOOD, OTHER = ("pet", "beagle"), ("dinner", "ramen"), ("model",)


async def test_an_embedder_can_be_added_changed_and_removed(store):
    await say(LocalMemory(store), "I have a beagle.")
    await say(LocalMemory(store), "I had ramen.")
    assert await found(LocalMemory(store), "pet") == []
    for topics in ((PETS, FOOD, OTHER), (OTHER, PETS, FOOD), (FOOD, PETS)):
        memory = LocalMemory(store, by_topic(*topics))
        assert await found(memory, "pet") == ["User: I have a beagle."]
    assert await found(LocalMemory(store), "ramen") == ["User: I had ramen."]


async def test_an_async_embedder_sees_each_note_once_and_no_secret():
    seen = []

    async def embed(texts):
        seen.extend(texts)
        return by_topic(PETS, FOOD)(texts)

    memory = LocalMemory(Store(), embed)
    for _ in range(2):
        await say(memory, "I have a beagle.", SECRET)
        await found(memory, f"pet {SECRET}")
    assert seen.count("I have a beagle.") == 1
    assert SECRET not in "".join(seen)


async def test_a_slow_embedder_leaves_the_loop_free_and_revives_no_forgotten_note(store):
    started, go_on = threading.Event(), threading.Event()

    def embed(texts):
        if "I have a beagle." in texts:
            started.set()
            assert go_on.wait(60)
        return by_topic(PETS, FOOD)(texts)

    memory = LocalMemory(store, embed)
    adding = asyncio.create_task(say(memory, "I have a beagle.", session_id="chat"))
    await asyncio.to_thread(started.wait, 60)
    await memory.forget(user_id="ada")
    await say(LocalMemory(store), "I had ramen.", session_id="chat")
    go_on.set()
    await adding
    assert await found(memory, "pet") == []


@pytest.mark.parametrize(
    "embed", [lambda _: 1 / 0, lambda _: [], lambda _: [0.1], lambda _: [[float("nan")]]]
)
async def test_a_failing_embedder_is_named_and_loses_no_note(embed):
    memory = LocalMemory(Store(), embed)
    with pytest.raises(MemoryStoreError, match="embedder"):
        await say(memory, "I have a beagle.")
    assert len(await memory.notes(user_id="ada")) == 1


def test_an_embedder_of_the_wrong_type_is_refused():
    with pytest.raises(ConfigError, match="hub id"):
        LocalMemory(embedder=True)


@pytest.mark.model
async def test_minilm_finds_a_note_that_shares_no_word_with_the_query():
    memory = LocalMemory(Store(), "Xenova/all-MiniLM-L6-v2")
    for note in ("I prefer sci-fi movies.", "My invoice was wrong. " * 200, "I have a beagle."):
        await say(memory, note)
    assert (await found(memory, "Which film genre?"))[0] == "User: I prefer sci-fi movies."
    assert (await found(memory, "What breed is the dog?"))[0] == "User: I have a beagle."
