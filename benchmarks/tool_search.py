"""How often the right tool is among the ten that `ToolSearch` first offers.

    python benchmarks/tool_search.py DATA [--embedder HUB_ID]

DATA has a folder for each set, with tools.jsonl and questions.jsonl. The sets are samples of BFCL
(Patil and others) and ToolE (Huang and others, 2024). They are not part of this project.
"""

import argparse
import json
from pathlib import Path
from statistics import mean

from scratch import isolate

from shirube import Agent, tool
from shirube.middleware import ToolSearch
from shirube.testing import ScriptedProvider


def rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def size(tools):
    return len(json.dumps([(each.name, each.description, each.parameters) for each in tools]))


def measure(folder, embedder):
    tools = [tool(**each, execute=lambda *_: "ok") for each in rows(folder / "tools.jsonl")]
    model, search = ScriptedProvider(lambda request: "ok"), ToolSearch(embedder=embedder)
    agent = Agent("a", provider=model, tools=tools, security=False, middleware=[search])
    found, sent = [], []
    for question in rows(folder / "questions.jsonl"):
        agent.run_sync(question["text"])
        offered = model.requests.pop().tools
        found.append(question["gold"] in [each.name for each in offered])
        sent.append(size(offered))
    print(f"{folder.name}: {size(tools) / 1000:.0f} kB of tools, {mean(sent) / 1000:.1f} kB sent")
    return [100 * mean(part) for part in (found[::2], found[1::2], found)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--embedder", help="the hub id or folder of an ONNX model")
    options = parser.parse_args()
    isolate()
    folders = [path.parent for path in sorted(options.data.glob("*/questions.jsonl"))]
    figures = {folder.name: measure(folder, options.embedder) for folder in folders}
    figures["mean"] = [*map(mean, zip(*figures.values(), strict=True))]
    for name, (tuned, held_out, whole) in figures.items():
        print(f"{name:6} tuning half {tuned:.1f}, other half {held_out:.1f}, all {whole:.1f}")


if __name__ == "__main__":
    main()
