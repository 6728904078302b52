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
from statistics import mean, median, stdev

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
    texts = {key: re.sub(r"\[photo:.*?\]", "", turns[key]) for key in ids}
    return [(text, in_words(labels.get(key, ""), text)) for key, text in texts.items()]


def in_words(labels, text):
    """Labels with each `start:end` replaced by those words of the text."""
    words = re.findall(r"\w+", text)
    return re.sub(r"(\d+):(\d+)", lambda at: " ".join(words[int(at[1]) : int(at[2])]), labels)


def rules(chats):
    sets = {
        "blind batch": labelled("statements-blind.txt"),
        "set-aside third": split()[1],
        "tuned batch": labelled("statements-tuned.txt"),
    }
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


async def build_graphs(store, chat):
    """A graph for each speaker of a conversation."""
    graph = GraphRuntime(store, extractor="rules")
    for session in chat["sessions"]:
        when = datetime.fromisoformat(session["date"])
        for turn in session["turns"]:
            await graph.add([Message("user", turn["text"], created_at=when)], turn["speaker"])
    await graph.flush()
    return graph


async def linked_facts(graph, question, speakers):
    """The facts that the graph gives for a question, best first, each after its source turn."""
    linked = []
    for speaker in (name for name in speakers if name in question):
        facts = {f"{f.subject} {f.relation} {f.object}": f for f in await graph.facts(speaker)}
        lines = re.findall(r"(?m)^- (.*) \([\d-]+\)$", await graph.context_for(question, speaker))
        linked += ((f"{speaker}: {facts[line].source}", facts[line]) for line in lines)
    return linked


def within_budget(texts):
    texts = dict.fromkeys(texts)
    spent = itertools.accumulate(len(f"[YYYY-MM-DD] {text}\n") for text in texts)
    return {text for text, total in zip(texts, spent, strict=True) if total <= BUDGET}


async def retrieved(memory, question, linked, cited):
    """The turns that each way of using the graph finds."""
    hits = await memory.search(query=question, user_id="both", limit=200)
    plain, sources = [hit.text for hit in hits], list(dict(linked))
    boosted = sorted(hits, key=lambda hit: -hit.score * (1.25 if hit.text in sources else 1))
    wider = " ".join([question, *(fact.object for _, fact in linked[:3])])
    widened = await memory.search(query=wider, user_id="both", limit=200)
    return {
        "memory alone": within_budget(plain),
        "linked turns boosted": within_budget(hit.text for hit in boosted),
        "three linked turns first": within_budget([*sources[:3], *plain]),
        "three linked names in the query": within_budget(hit.text for hit in widened),
        "every cited turn, outside the budget": within_budget(plain) | cited,
    }


async def links(chats):
    """Evidence recall, and for multi-hop questions the 95% margin of the change from memory's."""
    rows = []
    for chat in chats:
        memory, speakers = LocalMemory(store := Store()), chat["speakers"]
        await load(memory, chat, "both")
        graph = await build_graphs(store, chat)
        turns = (turn for session in chat["sessions"] for turn in session["turns"])
        ids = {f"{turn['speaker']}: {turn['text']}": turn["id"] for turn in turns}
        cited = {f"{s}: {f.source}" for s in speakers for f in await graph.facts(s, history=True)}
        for item in chat["questions"]:
            linked = await linked_facts(graph, item["question"], speakers)
            gold = set(item["evidence"])
            shares = {
                way: 100 * len(gold.intersection(ids[text] for text in texts)) / len(gold)
                for way, texts in (await retrieved(memory, item["question"], linked, cited)).items()
            }
            rows.append((item["category"], shares))
        await graph.stop()
    hops = [shares for category, shares in rows if category == MULTI_HOP]
    return {
        way: {
            "multi-hop": round(mean(shares[way] for shares in hops), 1),
            "margin": round(
                1.96 * stdev(s[way] - s["memory alone"] for s in hops) / len(hops) ** 0.5, 1
            ),
            "all": round(mean(shares[way] for _, shares in rows), 1),
        }
        for way in hops[0]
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
