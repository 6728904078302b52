import pytest

from shirube import Knowledge, Store
from tests.knowledge.files import RETURNS, sources, write
from tests.support.stores import fresh_location


@pytest.mark.parametrize("kind", ["sqlite", "memory", "postgres", "pgbouncer"])
async def test_each_tenant_has_its_own_index_ranked_alike(kind, folder, tmp_path, monkeypatch):
    async def ranking(knowledge):
        found = await knowledge.search("refund a return from Norway", audience="staff")
        return [(passage.text, round(passage.score, 9)) for passage in found]

    def embed(texts):
        return [[text.count(letter) for letter in "aeiourn"] for text in texts]

    with fresh_location(kind, tmp_path, monkeypatch) as location:
        async with Store(location) as root:
            stores = (root.tenant("acme"), Store(), root, root.tenant("other"))
            acme, reference, *others = (Knowledge(folder, s, embed, name="help") for s in stores)
            for text in ("Old words.", RETURNS):
                write(folder, {"returns.md": text})
                await acme.sync()
            await reference.sync()
            assert await ranking(acme) == await ranking(reference) != []
            assert [await sources(each, "Norway") for each in others] == [[], []]
