"""Recall and scale of `LocalMemory`, through its public `add` and `search`.

    python benchmarks/memory.py DATA recall [--embedder HUB_ID] [--store URL]
    python benchmarks/memory.py DATA scale [--users COUNT]

DATA holds LoCoMo's conversations as conv-*.json. LoCoMo is by Maharana, Lee, Tulyakov, Bansal,
Barbieri and Fang (ACL 2024), under CC BY-NC 4.0, and is not part of this project.
"""

import argparse
import asyncio
import itertools
import json
import os
import tempfile
import time
import uuid
from datetime import datetime
from pathlib import Path
from statistics import mean, median

from shirube.memory import LocalMemory
from shirube.messages import Message

BUDGET = 4000
CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}


def conversations(folder):
    paths = sorted(Path(folder).glob("conv-*.json"))
    if not paths:
        raise SystemExit(f"There is no conv-*.json in {folder}.")
    return [json.loads(path.read_text(encoding="utf-8")) for path in paths]


async def load(memory, chat, user_id):
    """Add a conversation, one call for each of its sessions."""
    for session in chat["sessions"]:
        when = datetime.fromisoformat(session["date"])
        messages = [Message("user", t["text"], t["speaker"], when) for t in session["turns"]]
        await memory.add(messages=messages, user_id=user_id)


async def answer(memory, chat, user_id):
    """For each question: its category, and the share of its evidence in 10 hits and in budget."""
    turn_ids = {
        f"{turn['speaker']}: {turn['text']}": turn["id"]
        for session in chat["sessions"]
        for turn in session["turns"]
    }
    rows = []
    for item in chat["questions"]:
        hits = await memory.search(query=item["question"], user_id=user_id, limit=60)
        ranked = [turn_ids[hit.text] for hit in hits]
        spent = itertools.accumulate(len(f"[YYYY-MM-DD] {hit.text}\n") for hit in hits)
        afforded = sum(total <= BUDGET for total in spent)
        gold = set(item["evidence"])
        shares = (len(gold.intersection(ranked[:count])) / len(gold) for count in (10, afforded))
        rows.append((item["category"], *shares))
    return rows


def summary(rows):
    def percent(values):
        return round(100 * mean(values), 1)

    return {
        "questions": len(rows),
        "recall@10": percent(row[1] for row in rows),
        "recall@4000": percent(row[2] for row in rows),
        **{
            name: percent(row[2] for row in rows if row[0] == number)
            for number, name in CATEGORIES.items()
        },
    }


async def recall(memory, chats):
    rows = []
    for chat in chats:
        user_id = f"benchmark-{uuid.uuid4()}"
        await load(memory, chat, user_id)
        rows += await answer(memory, chat, user_id)
        await memory.forget(user_id=user_id)
    return summary(rows)


async def fill(memory, user_id, turns, count, start=0):
    """Notes are LoCoMo's turns in a cycle, numbered so that none is a repeat."""
    for first in range(start, start + count, 100):
        messages = [
            Message("user", f"{turns[number % len(turns)]} #{number}")
            for number in range(first, first + 100)
        ]
        await memory.add(messages=messages, user_id=user_id)


async def compare(questions, *cases):
    """The median CPU milliseconds of a search in each (memory, user). The cases take turns."""
    times = [[] for _ in cases]
    for question in questions * 3:
        for (memory, user_id), taken in zip(cases, times, strict=True):
            started = time.process_time()
            await memory.search(query=question, user_id=user_id)
            taken.append(1000 * (time.process_time() - started))
    base, other = map(median, times)
    return {"ms": [round(base, 2), round(other, 2)], "ratio": round(other / base, 2)}


async def scale(memory, alone, chats, users):
    turns = [t["text"] for chat in chats for session in chat["sessions"] for t in session["turns"]]
    questions = [item["question"] for item in chats[0]["questions"][:40]]
    await fill(alone, "user-0", turns, 100)
    for number in range(users):
        await fill(memory, f"user-{number}", turns, 100, start=100 * number)
    crowd = await compare(questions, (alone, "user-0"), (memory, "user-0"))
    for count in (10_000, 100_000):
        await fill(memory, f"notes-{count}", turns, count)
    size = await compare(questions, (memory, "notes-10000"), (memory, "notes-100000"))
    return {f"alone, and among {users} users": crowd, "10,000 notes, and 100,000": size}


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("measure", choices=["recall", "scale"], nargs="?", default="recall")
    parser.add_argument("--embedder", help="the hub id or folder of an ONNX model")
    parser.add_argument("--store", help="a scratch database; by default a temporary SQLite file")
    parser.add_argument("--users", type=int, default=10_000)
    options = parser.parse_args()
    if options.store and options.measure == "scale":
        parser.error("scale compares two temporary SQLite files, so it takes no --store")
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    chats = conversations(options.data)
    with tempfile.TemporaryDirectory() as folder:
        memory = LocalMemory(options.store or f"{folder}/memory.db", options.embedder)
        alone = LocalMemory(f"{folder}/alone.db", options.embedder)
        if options.measure == "recall":
            print(json.dumps(await recall(memory, chats)))
        else:
            print(json.dumps(await scale(memory, alone, chats, options.users)))
        for each in (memory, alone):
            await each.store.close()


if __name__ == "__main__":
    asyncio.run(main())
