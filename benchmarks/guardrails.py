"""What the built-in guardrails cost, and whether that cost is linear.

    python benchmarks/guardrails.py

`spans` and `alarm` are also targets for a scoring script that takes `guardrails:spans` and
`guardrails:alarm`, with this folder on PYTHONPATH.
"""

import asyncio
import json
import tempfile
import time

from shirube import Agent, tool
from shirube.context import RunContext
from shirube.errors import GuardrailTripwireError
from shirube.guardrails import find_pii
from shirube.guardrails.placeholders import Placeholders
from shirube.guardrails.runner import GuardrailConfig, GuardrailRunner
from shirube.messages import Message
from shirube.store.records import Owner
from shirube.testing import ScriptedProvider, call

RAILS = GuardrailConfig({"max_input_chars": None}, keys=["dummy-key-for-benchmarks"])
CONTEXT, OWNER = RunContext(), Owner("ada")
INSTRUCTIONS = "You answer questions about orders. Be concise, and use tools when you need facts."
SENTENCE = "The parcel was handed to the courier this morning and is due on Thursday. "
REPETITIVE = {
    "prose": SENTENCE,
    "one word": "a",
    "digits": "7",
    "spaced digits": "12 ",
    "dotted digits": "1.",
    "brackets": "(1)",
    "cards": "4242424242424242, ",
    "at signs": "a@",
    "emails": "a@b.co ",
    "colons": "ab:",
    "IBAN heads": "GB82 ",
    "key prefixes": "sk-eyJ-",
    "key names": "api_key=",
    "slashed numbers": "030 / ",
    "versions": "1.2.3.4 ",
    "calls": "password=a1.b(",
    "URLs": "://a:",
    "key headers": "-----BEGIN PRIVATE KEY-----",
    "backslashes": "\\",
    "underscores": "a_abcdefghijkl_",
    "spaces": " ",
    "instructions": "about orders be concise ",
    "Japanese": "今日は晴れです",
}


def finish(coroutine):
    """The result of a coroutine that never waits, without an event loop's cost."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("It waited.")


def new_screen():
    return GuardrailRunner(RAILS, CONTEXT, Placeholders(b"k" * 32, OWNER), [].append)


def spans(text):
    return [span[:2] for span in find_pii(text)]


def alarm(text):
    """Whether any built-in input rail blocks or changes `text`."""
    try:
        return finish(new_screen().prompt(text)) != text
    except GuardrailTripwireError:
        return True


def short_run():
    screen = new_screen()
    screen.instructions(INSTRUCTIONS)
    finish(screen.prompt("id=7 tools=1 history=0 deltas=1 latency_ms=0 gap_ms=0"))
    finish(screen.result("weather", "21 celsius in city_7_0"))
    finish(screen.answer("done 7"))


def stream(deltas, in_json=False):
    screen = new_screen()
    screen.instructions(INSTRUCTIONS)
    gate = screen.stream(in_json=in_json)
    for delta in deltas:
        gate.feed(delta)
    finish(gate.finish())


def micros(action, repeats=1, rounds=5):
    """The least CPU time of `action` over some rounds."""
    times = []
    for _ in range(rounds):
        began = time.process_time()
        for _ in range(repeats):
            action()
        times.append(time.process_time() - began)
    return min(times) / repeats * 1e6


def costs():
    def history():
        return [Message("user", f"{index} {SENTENCE * 3}") for index in range(100)]

    fresh, seen = [history() for _ in range(100)], history()
    as_json = [message.to_dict() for message in seen]
    unit = micros(lambda: json.dumps(as_json), 50)
    prose = [piece for word in SENTENCE.split() for piece in (f" {word[:5]}", word[5:]) if piece]
    rows = {
        "json.dumps of 100 messages (the unit)": unit,
        "a short run: prompt, result, answer": micros(short_run, 1000),
        "100 messages, first sight": micros(lambda: new_screen().history(fresh.pop()), 20),
        "100 messages, again": micros(lambda: new_screen().history(seen), 200),
        "a delta that is a word": micros(lambda: stream([" tok"] * 5000)) / 5000,
        "a delta of prose": micros(lambda: stream(prose * 200)) / (len(prose) * 200),
    }
    for name, cost in rows.items():
        print(f"{name:40}{cost:9.2f} µs{cost / unit:9.3f} units")


async def thanks_after(rows):
    """The CPU time of a turn that says "Thanks", after a result of `rows`, on SQLite."""
    listing = tool(lambda: rows, name="listing", description="List.", max_result_chars=10**6)
    model = ScriptedProvider(lambda asked: "Done." if asked.messages[1:] else call("listing"))
    with tempfile.TemporaryDirectory() as folder:
        options = {"store": f"{folder}/agent.db", "max_history_tokens": 10**6}
        agent = Agent("desk", INSTRUCTIONS, tools=[listing], provider=model, **options)
        for turn in range(52):
            if turn == 2:
                began = time.process_time()
            await agent.run("Thanks", user_id="ada", session_id="chat")
        spent = time.process_time() - began
        await agent.close()
    return spent / 50


def long_history():
    emails = "\n".join(f"person{number}@example.com" for number in range(5000))
    masked, plain = (asyncio.run(thanks_after(rows)) for rows in (emails, emails.replace("@", " ")))
    print(f"\nA turn after 5,000 emails: {masked * 1000:.1f} ms, {masked / plain:.1f}x plain rows")


def growth(size=10_000):
    def cut(text):
        return [text[at : at + 4] for at in range(0, len(text), 4)]

    ways = {
        "prompt": alarm,
        "JSON": lambda text: new_screen().mask(text, in_json=True),
        "stream": lambda text: stream(cut(text)),
        "JSON stream": lambda text: stream(cut(text), in_json=True),
    }
    print(f"\nTime for {size * 10:,} characters over time for {size:,} (and the former in ms)")
    print(f"{'':16}" + "".join(f"{way:>16}" for way in ways))
    for name, unit in REPETITIVE.items():
        large = (unit * size * 10)[: size * 10]
        cells = []
        for way in ways.values():
            less = micros(lambda way=way, text=large[:size]: way(text), rounds=3)
            more = micros(lambda way=way, text=large: way(text), rounds=1)
            cells.append(f"{more / less:.1f} ({more / 1000:.0f})")
        print(f"{name:16}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


if __name__ == "__main__":
    costs()
    long_history()
    growth()
