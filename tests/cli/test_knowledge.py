import json

from shirube import Agent
from shirube.store import ratings
from shirube.testing import ScriptedProvider
from tests.cli.program import refusal, shirube
from tests.knowledge.files import DISCOUNTS, RETURNS, write

DESK = """
from shirube import Agent
from shirube.testing import ScriptedProvider
provider = ScriptedProvider(["9 days [1]."])
agent = Agent("desk", provider=provider, store="desk.db", knowledge="help/")
"""


def test_sync_names_problems_and_search_reads_the_same_index(folder):
    files = {"help/returns.md": RETURNS, "help/staff.md": DISCOUNTS, "help/bad.md": b"\xe9"}
    write(folder, {**files, "desk.py": DESK})
    done = shirube("knowledge", "sync", "desk.py")
    assert done.stdout == "Added 2, updated 0, removed 0. 1 problem.\n"
    assert "bad.md: Line 1 is not UTF-8" in done.stderr
    again = shirube("knowledge", "sync", "help", "--store=desk.db", "--json", "--strict", code=1)
    assert json.loads(again.stdout)["added"] == []

    shown = shirube("knowledge", "search", "desk.py", "refund").stdout
    assert shown.startswith("[1] returns.md · Refunds") and "MAGPIE" not in shown
    found = shirube("knowledge", "search", "help", "override", "--audience=staff", "--json")
    assert [each["source"] for each in json.loads(found.stdout)] == ["staff.md"]
    answered = shirube("run", "desk.py", "When is my refund?")
    assert answered.stdout == "9 days [1].\n"
    assert "[1] returns.md · Refunds · lacks 9\n" in answered.stderr
    assert "no knowledge" in refusal("knowledge", "sync", "shop.py")
    assert "no folder" in refusal("knowledge", "sync", "hlep/")


async def test_gaps_groups_and_counts_what_cited_nothing_or_was_rated_down(folder):
    answers = {
        "Do you sell gift cards?": "I do not know.",
        "hi, gift card for sale?": "I do not know.",
        "Do you sell a gift card to ada@example.org?": "Yes [99].",
        "Is there parking?": "I do not know.",
        "Hello, thanks!": "Hello.",
        "Return limits?": "30 days [1].",
        "When is my refund?": "Soon [1].",
    }
    provider = ScriptedProvider(answers.values())
    write(folder, {"help/returns.md": RETURNS})
    async with Agent("desk", provider=provider, store="desk.db", knowledge="help") as agent:
        *_, last = [await agent.run(prompt, user_id="ada") for prompt in answers]
        rating = ratings.StoredRating("ada", "s", "m", -1, None, last.run_id, 0)
        await agent.store._db.write(ratings.put(rating))
    gaps = json.loads(shirube("knowledge", "gaps", "--store=desk.db", "--json").stdout)
    assert [(g["count"], g["uncited"], g["rated_down"], g["question"][:16]) for g in gaps] == [
        (3, 3, 0, "Do you sell a gi"),
        (1, 0, 1, "When is my refun"),
        (1, 1, 0, "Is there parking"),
    ]
    table = shirube("knowledge", "gaps", "--store=desk.db").stdout
    assert table.startswith("3\t3\t0\t") and "ada@" not in table
