"""The graph's rules extractor, its speed, and whether its links help memory's multi-hop recall.

    python benchmarks/graph.py rules [--data DATA]
    python benchmarks/graph.py scale [--store URL]
    python benchmarks/graph.py links --data DATA

DATA holds LoCoMo's conversations as conv-*.json. LoCoMo is by Maharana, Lee, Tulyakov, Bansal,
Barbieri and Fang (ACL 2024), under CC BY-NC 4.0, and is not part of this project.
"""

import argparse
import asyncio
import hashlib
import itertools
import json
import re
import sys
import tempfile
import time
import uuid
from datetime import datetime
from pathlib import Path
from statistics import mean, median

from shirube import GraphRuntime, LocalMemory, Message, Store
from shirube.graph import Finding

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.memory import BUDGET, conversations, load
from tests.graph.statements import labelled, score, split

SAMPLE = 150
MULTI_HOP = 1


def locomo_sample(chats):
    """The first-person turns whose ids come first by SHA-256, each with its labels."""
    labels = dict(labelled("locomo-labels.txt"))
    turns = {
        f"{chat['id']}/{turn['id']}": turn["text"]
        for chat in chats
        for session in chat["sessions"]
        for turn in session["turns"]
        if re.search(r"(?i)\b(i|my|we|our)\b", turn["text"])
    }
    ids = sorted(turns, key=lambda key: hashlib.sha256(key.encode()).digest())[:SAMPLE]
    return [(re.sub(r"\[photo:.*?\]", "", turns[key]), labels.get(key, "")) for key in ids]


def rules(chats):
    sets = {"set-aside third": split()[1], "second batch": labelled("statements-fresh.txt")}
    if chats:
        sets["LoCoMo sample"] = locomo_sample(chats)
    return {
        name: {
            "texts": len(rows),
            "facts": (result := score(rows)).labels,
            "recall": round(100 * result.recall, 1),
            "precision": round(100 * result.precision, 1),
        }
        for name, rows in sets.items()
    }


async def compare(step, users):
    """The median milliseconds of `step` for each of two users, who take turns."""
    times = {user: [] for user in users}
    for number, user in itertools.product(range(60), users):
        started = time.perf_counter()
        await step(user, number)
        times[user].append(1000 * (time.perf_counter() - started))
    small, large = map(median, times.values())
    return {"ms": [round(small, 2), round(large, 2)], "ratio": round(large / small, 2)}


async def scale(store):
    def tools(text):
        return [Finding("USES", f"tool {number}") for number in range(int(text))]

    graph = GraphRuntime(store, extractor=tools, extract_interval=3600)
    users = {f"benchmark-{uuid.uuid4()}": size for size in (100, 10_000)}
    for user, size in users.items():
        await graph.add([Message("user", str(size))], user)
    await graph.flush()

    def read(user, number):
        return graph.context_for(f"How do I set up tool {number}?", user)

    def queue(user, number):
        return graph.add([Message("user", "1")], user)

    result = {"context_for": await compare(read, users), "add": await compare(queue, users)}
    await graph.stop()
    for user in users:
        await graph.forget(user)
    return {"100 nodes, and 10,000": result}


async def linked_turns(graph, question, speakers):
    """The source turns of the facts that the graph gives for a question, best first."""
    turns = []
    for speaker in (name for name in speakers if name in question):
        sources = {
            f"{fact.subject} {fact.relation} {fact.object}": f"{speaker}: {fact.source}"
            for fact in await graph.facts(speaker)
        }
        block = await graph.context_for(question, speaker)
        turns += (sources[fact] for fact in re.findall(r"(?m)^- (.*) \([\d-]+\)$", block))
    return list(dict.fromkeys(turns))


async def links(chats):
    """Evidence recall in the budget, when some of the graph's turns go ahead of memory's hits."""
    rows = {count: [] for count in (0, 1, 3, 6)}
    for chat in chats:
        memory, graph = LocalMemory(store := Store()), GraphRuntime(store, extractor="rules")
        await load(memory, chat, "both")
        ids = {}
        for session in chat["sessions"]:
            when = datetime.fromisoformat(session["date"])
            for turn in session["turns"]:
                ids[f"{turn['speaker']}: {turn['text']}"] = turn["id"]
                await graph.add([Message("user", turn["text"], created_at=when)], turn["speaker"])
        await graph.flush()
        for item in chat["questions"]:
            hits = await memory.search(query=item["question"], user_id="both", limit=60)
            linked = await linked_turns(graph, item["question"], chat["speakers"])
            for count, shares in rows.items():
                texts = dict.fromkeys([*linked[:count], *(hit.text for hit in hits)])
                spent = itertools.accumulate(len(f"[YYYY-MM-DD] {text}\n") for text in texts)
                found = {ids[t] for t, total in zip(texts, spent, strict=True) if total <= BUDGET}
                gold = set(item["evidence"])
                shares.append((item["category"], len(gold & found) / len(gold)))
        await graph.stop()
    return {
        f"{count} linked turns": {
            "multi-hop": round(100 * mean(s for kind, s in shares if kind == MULTI_HOP), 1),
            "all": round(100 * mean(s for _, s in shares), 1),
        }
        for count, shares in rows.items()
    }


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["rules", "scale", "links"])
    parser.add_argument("--data", help="the folder of LoCoMo's conversations")
    parser.add_argument("--store", help="a scratch database; by default a temporary SQLite file")
    options = parser.parse_args()
    chats = conversations(options.data) if options.data else []
    if options.measure == "rules":
        print(json.dumps(rules(chats)))
    elif options.measure == "links":
        if not chats:
            parser.error("links needs --data")
        print(json.dumps(await links(chats)))
    else:
        with tempfile.TemporaryDirectory() as folder:
            async with Store(options.store or f"{folder}/graph.db") as store:
                print(json.dumps(await scale(store)))


if __name__ == "__main__":
    asyncio.run(main())
