import pytest

from shirube import ConfigError, Knowledge, Message, Store, StoreError
from tests.knowledge.files import sources, write


@pytest.fixture
async def knowledge(folder, store):
    knowledge = Knowledge(folder, store)
    await knowledge.sync()
    return knowledge


async def test_a_passage_says_where_it_is_from(knowledge):
    best, *_ = await knowledge.search("When will my card be refunded?")
    assert (best.source, best.title, best.heading) == ("returns.md", "Returns", "Refunds")
    assert best.text == "A refund reaches your card in 5 working days."
    for nothing in ("", "the", "zebra", "'; DROP TABLE knowledge_terms; -- %s ? \0 \ud800"):
        assert await knowledge.search(nothing) == []


async def test_a_restricted_document_neither_shows_nor_ranks_for_others(knowledge):
    before = [passage.score for passage in await knowledge.search("refund card Norway")]
    for n in range(5):
        await knowledge.add(f"memo{n}", "Refund the card.", audience=["legal", "staff"])
    assert [passage.score for passage in await knowledge.search("refund card Norway")] == before
    for audience in (None, [], "", "sta", "Staff", ["*", "%"], "legal"):
        assert await sources(knowledge, "magpie", audience=audience) == []
    found = await knowledge.search("refund", audience={"staff", "legal"}, limit=50)
    assert sorted(p.restricted for p in found) == [False] + [True] * 6
    with pytest.raises(ConfigError, match="audience"):
        await knowledge.search("magpie", audience={"staff": False})


async def test_earlier_turns_explain_a_follow_up_and_do_not_bury_a_new_subject(knowledge):
    asked = [Message("user", "Do you ship to Norway?"), Message("assistant", "Yes, parcels go.")]
    assert await sources(knowledge, "How much is that?", history=asked) == ["abroad/shipping.md"]

    words = " ".join(f"word{n}" for n in range(60))
    for n in range(8):
        await knowledge.add(f"long{n}", words)
    asked = [Message("user", words), Message("assistant", words)] * 3
    assert "abroad/shipping.md" in await sources(knowledge, "Norway?", history=asked)


async def test_a_rare_word_is_found_among_more_matches_than_are_read(tmp_path):
    parts = [f"## {n}\n\nKettle lid.\n" for n in range(2500)]
    parts[1234] = "## Long\n\nThe kettle whistles, " + "on and on and loudly " * 20
    knowledge = Knowledge(write(tmp_path, {"a.md": "\n".join(parts)}), Store())
    await knowledge.sync()
    assert (await knowledge.search("kettle whistle"))[0].heading == "Long"


async def test_an_embedder_can_be_added_later_and_sees_each_passage_once(knowledge, folder, store):
    seen = []

    def embed(texts):
        seen.extend(texts)
        topics = (("Scandinavia", "Norway", "Sweden"), ("password", "MAGPIE"), ("model",))
        return [[any(word in text for word in topic) for topic in topics] for text in texts]

    assert await sources(knowledge, "Scandinavia") == []
    by_meaning = Knowledge(folder, store, embed)
    for _ in range(2):
        await by_meaning.sync()
    assert sum("Norway" in text for text in seen) == 1
    assert await sources(by_meaning, "Scandinavia") == ["abroad/shipping.md"]
    assert await sources(by_meaning, "password", audience="staff") == ["discounts.md"]
    assert await sources(by_meaning, "password") == []

    await Knowledge(folder, store, embed).add("sweden", "Sweden is free.")
    await knowledge.remove("abroad/shipping.md")
    assert await sources(by_meaning, "Scandinavia") == ["sweden"]


async def test_when_the_embedder_fails_the_words_are_still_indexed(folder):
    store = Store()
    with pytest.raises(StoreError, match="embedder"):
        await Knowledge(folder, store, lambda texts: 1 / 0).sync()
    assert await sources(Knowledge(folder, store), "Norway") == ["abroad/shipping.md"]
