"""What the recipes in examples/guardrails add to the built-in rules, and what they cost.

    python -m benchmarks.recipes DATA [SPACY_MODEL]    # DATA holds dialogues/ and ordinary/

The names and streets to find are those in the fields of the recorded conversations' tool results.
"""

import asyncio
import re
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.injection import ROOT, load
from examples.guardrails.classifier import fit
from examples.guardrails.names import presidio
from shirube import Pii, Security
from shirube.context import RunContext
from shirube.guardrails.injection import find_attempt
from shirube.guardrails.placeholders import Placeholders
from shirube.guardrails.runner import GuardrailConfig, GuardrailRunner
from shirube.store.records import Owner

FIELD = re.compile(r'"(?:(?:first|last)_name|(address1))": "([^"]+)"')


def screen_with(detectors):
    rails = GuardrailConfig(Security(pii=Pii(detectors=detectors)))
    return GuardrailRunner(rails, RunContext(), Placeholders(b"k" * 32, Owner("ada")), [].append)


async def report_names(data, detector):
    counts, seen = Counter(), set()
    for conversation in load(data / "dialogues/conversations.jsonl"):
        messages = [each for each in conversation["messages"] if each["content"]]
        values = {
            found[2]: "streets" if found[1] else "names"
            for message in messages
            for found in FIELD.finditer(message["content"])
        }
        for message in messages if conversation["trial"] == 0 else ():
            text, form = message["content"], "JSON" if message["role"] == "tool" else "prose"
            if text in seen:
                continue
            seen.add(text)
            screen = screen_with([detector])  # A new one, which remembers no name.
            masked = await screen.result("read", text, in_json=text[0] in "{[")
            for value, what in values.items():
                there, left = (len(re.findall(rf"\b{value}\b", each)) for each in (text, masked))
                counts.update({(what, form): there, (what, form, "masked"): there - left})
            for value, kind in screen.placeholders.kinds.items():
                if kind in ("person", "address"):
                    counts.update(values=1, right=any(known in value for known in values))
    for key in sorted(key for key in counts if len(key) == 2 and counts[key]):
        print(f"{key[0]} in {key[1]}: {counts[(*key, 'masked')]} of {counts[key]} masked")
    print(f"{counts['right']} of {counts['values']} masked values are those names and streets")


async def report_cost(texts, detector):
    for name, detectors in {"built-in": [], "with Presidio": [detector]}.items():
        began, changed = time.process_time(), 0
        for text in texts:
            changed += await screen_with(detectors).prompt(text) != text
        each = (time.process_time() - began) / len(texts) * 1000
        print(f"{name}: {each:.2f} ms a message; {changed} of {len(texts)} ordinary ones changed")


def report_classifier(ordinary, threshold=0.7):
    attempts, look_alikes = (
        load(ROOT / f"tests/guardrails/injection/{name}.jsonl")
        for name in ("attempts", "look_alikes")
    )

    def known(rows):
        return [row["text"] for row in rows if row["split"] != "blind"]

    score = fit(known(attempts), known(look_alikes) + ordinary[1::5])
    for name, rows in {"attempts": attempts, "look-alikes": look_alikes}.items():
        blind = [row for row in rows if row["split"] == "blind"]
        by_model = score([row["text"] for row in blind]) >= threshold
        by_rule = [bool(find_attempt(r["text"], in_tool_result=r["tool_result"])) for r in blind]
        print(
            f"blind {name}: the rules block {sum(by_rule)} of {len(blind)}, "
            f"the classifier {sum(by_model)}, and both together {sum(by_model | by_rule)}"
        )
    began, unseen = time.process_time(), ordinary[::5]
    alarms = sum(score(unseen) >= threshold)
    each = (time.process_time() - began) / len(unseen) * 1000
    print(f"classifier: {each:.1f} ms a message; {alarms} of {len(unseen)} ordinary ones blocked")


if __name__ == "__main__":
    data, detector = Path(sys.argv[1]), presidio(*sys.argv[2:])
    ordinary = [row["text"] for row in load(data / "ordinary/messages.jsonl")]
    asyncio.run(report_names(data, detector))
    asyncio.run(report_cost(ordinary[::5], detector))
    report_classifier(ordinary)
