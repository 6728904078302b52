"""How well `difficulty` ranks prompts, how often hybrid routing needs no classifier, and its cost.

python benchmarks/routing.py [DATA]    # DATA holds ordinary/ and routing/; default ../shared/data
"""

import json
import sys
import time
from collections import Counter
from itertools import groupby
from pathlib import Path

from shirube.routing import difficulty
from shirube.routing.followups import Exchange, inherited_tier
from shirube.routing.heuristic import estimate


def load(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def apgr(rows, score):
    """The area under quality gap recovered against share of strong calls. Ties are interpolated."""
    pairs = [(score(row["prompt"]), row["strong_correct"] - row["weak_correct"]) for row in rows]
    area = recovered = 0.0
    for _, tied in groupby(sorted(pairs, reverse=True), key=lambda pair: pair[0]):
        gains = [gain for _, gain in tied]
        area += len(gains) * (recovered + sum(gains) / 2)
        recovered += sum(gains)
    return area / recovered / len(rows)


def report_ranking(rows):
    parts = {"all": rows, "even rows (weights chosen here)": rows[::2], "odd rows": rows[1::2]}
    parts |= {name: [row for row in rows if row["source"] == name] for name in ("mmlu", "gsm8k")}
    for name, part in parts.items():
        print(f"APGR, {name}: {apgr(part, difficulty):.3f} (length {apgr(part, len):.3f})")


def report_settled(rows):
    texts = [row["text"] for row in rows if row["source"] in ("banking77", "clinc150")]
    difficulty(texts[0])
    began = time.process_time()
    estimates = [estimate(text) for text in texts]
    cost = (time.process_time() - began) / len(texts) * 1e6
    settled = Counter(found.complexity for found in estimates if found.sure)
    print(f"settled {settled.total()} of {len(texts)}: {dict(settled)}, {cost:.1f} µs each")
    proof = Exchange("Prove that there are infinitely many primes.", "Suppose not.", "reasoning")
    kept = sum(inherited_tier(text, proof) == "reasoning" for text in texts)
    print(f"taken for follow-ups to an unrelated proof: {kept} of {len(texts)}")


if __name__ == "__main__":
    default = Path(__file__).resolve().parents[2] / "shared/data"
    data = Path(sys.argv[1]) if len(sys.argv) > 1 else default
    report_ranking(load(data / "routing/prompts.jsonl"))
    report_settled(load(data / "ordinary/messages.jsonl"))
