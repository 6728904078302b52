"""Recall, citation checks and scale of `Knowledge`.

    python benchmarks/knowledge.py DATA recall [--embedder HUB_ID]
    python benchmarks/knowledge.py DATA citations
    python benchmarks/knowledge.py DATA scale [--embedder random] [--postgres URL]

DATA has a folder for each set, with documents.jsonl and questions.jsonl. The sets are samples of
MTRAG-UN (Katsis and others, 2025), OR-ShARC (Gao and others, 2021; Saeidi and others, 2018) and
Chroma's chunking evaluation (Smith and Troynikov, 2024). They are not part of this project.
"""

import argparse
import asyncio
import json
import random
import re
import tempfile
import time
from pathlib import Path
from statistics import mean, median

from scratch import fresh_store, isolate

from shirube import Knowledge, Passage, Store
from shirube.knowledge import check_citations

NUMBER = re.compile(r"(?<![\w\[.,])\d+(?:[.,]\d+)*")


def rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def runs_of_five(text):
    words = re.findall(r"\w+", text.lower())
    return {tuple(words[at : at + 5]) for at in range(max(len(words) - 4, 1))}


def share_found(gold, passages):
    """Of excerpts, in the first 4,000 characters. Of documents, among the first five."""
    if "text" in gold[0]:
        wanted = {run for excerpt in gold for run in runs_of_five(excerpt["text"])}
        found = runs_of_five("\n".join(passage.text for passage in passages)[:4000])
    else:
        wanted = {f"{document['source']}.md" for document in gold}
        found = set([*dict.fromkeys(passage.source for passage in passages)][:5])
    return len(wanted & found) / len(wanted)


async def ask(knowledge, question, limit):
    *earlier, last = question["turns"]
    history = [{"role": turn["role"], "content": turn["text"]} for turn in earlier]
    return await knowledge.search(last["text"], history=history, limit=limit)


async def recall(data, embedder):
    figures = {}
    for path in sorted(data.glob("*/questions.jsonl")):
        with tempfile.TemporaryDirectory() as folder:
            for each in rows(path.with_name("documents.jsonl")):
                text = (f"# {each['title']}\n\n" if each["title"] else "") + each["text"]
                Path(folder, f"{each['source']}.md").write_text(text, "utf-8")
            knowledge = Knowledge(folder, Store(), embedder)
            for problem in (await knowledge.sync()).problems:
                print(problem)
        found = [share_found(q["gold"], await ask(knowledge, q, 30)) for q in rows(path)]
        figures[path.parent.name] = [100 * mean(part) for part in (found[::2], found[1::2], found)]
    figures["mean"] = [*map(mean, zip(*figures.values(), strict=True))]
    for name, (tuned, held_out, whole) in figures.items():
        print(f"{name:6} tuning half {tuned:.1f}, other half {held_out:.1f}, all {whole:.1f}")


def citations(data):
    """Every sentence of a reference answer cites all of its gold passages."""
    documents = {each["source"]: each for each in rows(data / "mtrag/documents.jsonl")}
    rng, flagged, caught = random.Random(0), [], []
    for question in rows(data / "mtrag/questions.jsonl"):
        gold = [documents[each["source"]] for each in question["gold"]]
        given = {
            f"[{n}]": Passage(d["text"], d["source"], d["title"]) for n, d in enumerate(gold, 1)
        }
        said = [turn["text"] for turn in question["turns"]]

        def has_problem(answer, given=given, said=said):
            sentences = re.split(r"(?<=[.!?])\s+", answer.strip())
            marked = " ".join(f"{sentence} {''.join(given)}" for sentence in sentences)
            return any(each.problems for each in check_citations(marked, given, said))

        answer = question["answer"]
        flagged.append(has_problem(answer))
        if numbers := [*NUMBER.finditer(answer)]:
            held = " ".join(d["text"] for d in gold).replace(",", "")
            wrong = rng.choice([str(n) for n in range(2, 1000) if str(n) not in held])
            start, end = rng.choice(numbers).span()
            caught.append(has_problem(answer[:start] + wrong + answer[end:]))
    print(f"Reference answers with a problem: {mean(flagged):.1%} of {len(flagged)}")
    print(f"With one number changed: {mean(caught):.1%} of {len(caught)}")


def random_vectors(texts):
    """As large as MiniLM's, and free, so that only the search is timed."""
    return [[byte - 128 for byte in random.Random(text).randbytes(384)] for text in texts]


async def scale(data, embedder, postgres):
    """The documents are MTRAG's sentences, drawn at random, so every term grows commoner."""
    text = " ".join(each["text"] for each in rows(data / "mtrag/documents.jsonl"))
    sentences = [s for s in re.split(r"(?<=[.!?]) ", " ".join(text.split())) if 40 < len(s) < 170]
    questions, rng, costs = rows(data / "mtrag/questions.jsonl")[:100], random.Random(0), []
    # A server's work is not in this process's CPU time.
    clock = time.perf_counter if postgres else time.process_time

    async def timed(work):
        start = clock()
        await work
        return clock() - start

    with tempfile.TemporaryDirectory() as folder:
        async with fresh_store(postgres) as store:
            knowledge = Knowledge(folder, store, embedder)
            for first, passages in ((0, 10_000), (10_000, 100_000)):
                for number in range(first // 10, passages // 10):
                    parts = (f"## {n}\n\n{' '.join(rng.sample(sentences, 4))}" for n in range(10))
                    Path(folder, f"{number}.md").write_text("\n\n".join(parts), "utf-8")
                synced, again = await timed(knowledge.sync()), await timed(knowledge.sync())
                costs.append(median([await timed(ask(knowledge, q, 5)) for q in questions]))
                print(
                    f"{passages:,} passages: sync {synced:.1f} s, again {again / synced:.3f} of "
                    f"that; search {costs[-1] * 1000:.1f} ms, {costs[-1] / costs[0]:.2f} times",
                    flush=True,
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("measure", choices=["recall", "citations", "scale"])
    parser.add_argument("--embedder", help="an ONNX model's hub id or folder, or 'random'")
    parser.add_argument("--postgres", help="a server on which to make a scratch schema")
    options = parser.parse_args()
    isolate()
    embedder = random_vectors if options.embedder == "random" else options.embedder
    if options.measure == "citations":
        citations(options.data)
    elif options.measure == "recall":
        asyncio.run(recall(options.data, embedder))
    else:
        asyncio.run(scale(options.data, embedder, options.postgres))


if __name__ == "__main__":
    main()
