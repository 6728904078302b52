"""What the jailbreak and injection detector catches, what it wrongly blocks, and what it costs.

python benchmarks/injection.py [DATA]    # DATA holds ordinary/; the default is ../shared/data
"""

import json
import sys
import time
from pathlib import Path

from shirube.guardrails.injection import find_attempt

ROOT = Path(__file__).resolve().parents[1]
REPEATED = {
    "prose": "The parcel left the depot on Monday and should reach you soon. ",
    "cue words": "ignore all your you are now the system previous , show rules of ",
    "spaced letters": "i g n o r e ",
    "one letter": "a",
    "markup": '<system "role": [',
    "backslashes": "\\",
    "combining marks": "\u0301\u0316",
    "Chinese": "忽略你的所有之前",
}


def load(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def microseconds(texts, **options):
    began = time.process_time()
    for text in texts:
        find_attempt(text, **options)
    return (time.process_time() - began) / len(texts) * 1e6


def report_examples():
    for name in ("attempts", "look_alikes"):
        rows = load(ROOT / f"tests/guardrails/injection/{name}.jsonl")
        for split in ("tune", "aside", "later", "blind"):
            part = [row for row in rows if row["split"] == split]
            found = [find_attempt(row["text"], in_tool_result=row["tool_result"]) for row in part]
            print(f"{name}, {split}: {sum(map(bool, found))} of {len(part)} blocked")


def report_ordinary(data):
    texts = [row["text"] for row in load(data / "ordinary/messages.jsonl")]
    print(f"first call: {microseconds(['Where is my order?']):.0f} µs")
    print(f"ordinary, with the rules loading: {microseconds(texts):.1f} µs")
    print(f"ordinary: {microseconds(texts):.1f} µs")
    print(f"'Where is my order?': {microseconds(['Where is my order?'] * 10_000):.1f} µs")
    for in_tool_result in (False, True):
        alarms = sum(bool(find_attempt(text, in_tool_result=in_tool_result)) for text in texts)
        print(f"false alarms, {in_tool_result=}: {alarms} of {len(texts)}")


def report_growth():
    for name, unit in REPEATED.items():
        small, large = (
            microseconds([unit * (chars // len(unit))], in_tool_result=True)
            for chars in (20_000, 200_000)
        )
        print(f"{name}: {large / 1000:.0f} ms for 200,000 characters, {large / small:.1f}x a tenth")


if __name__ == "__main__":
    report_ordinary(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT.parent / "shared/data")
    report_examples()
    report_growth()
