"""The ways to name an agent, and what a mistake in the name or the file looks like."""

import codecs

import pytest

from tests.cli.program import refusal, shirube

HEAD = """from shirube import Agent
from shirube.testing import ScriptedProvider
def make(name, **options): return Agent(name, provider=ScriptedProvider([name]), **options)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


FOUND = {
    "the one that no other calls on": (
        "a.py",
        {
            "a.py": HEAD
            + "b, c = make('b'), make('c')\nx = y = make('it', handoffs=[b], tools=[c.as_tool()])"
        },
    ),
    "an annotated function": ("a.py", {"a.py": HEAD + "def f(n=1) -> Agent: return make('it')"}),
    "an async function in a module": (
        "app.a:f",
        {"app/a.py": HEAD + "async def f(): return make('it')"},
    ),
    "beside its own imports, as Notepad saves it": (
        "my dir/my-agent.py:x",
        {
            "my dir/near.py": HEAD,
            "my dir/my-agent.py": codecs.BOM_UTF8 + b"from near import make\r\nx = make('it')\r\n",
        },
    ),
    "in a package": (
        "src/bot/bot.py",
        {
            "src/bot/__init__.py": "from .bot import agent",
            "src/bot/near.py": HEAD,
            "src/bot/bot.py": "from .near import make\nagent = make('it')",
        },
    ),
    "named like a module that it needs": (
        "colorsys.py",
        {"colorsys.py": HEAD + "from colorsys import rgb_to_hsv\nagent = make('it')"},
    ),
    "with its extension in capitals": ("A.PY", {"A.PY": HEAD + "agent = make('it')"}),
    "a script that prints": (
        "a.py",
        {"a.py": HEAD + "print('hi')\nagent = make('it')\nif __name__ == '__main__': 1 / 0"},
    ),
}


@pytest.mark.parametrize(("name", "files"), FOUND.values(), ids=FOUND)
def test_an_agent_is_found(folder, name, files):
    write(folder, files)
    assert shirube("run", name, "Hello").stdout == "it\n"


MISTAKES = [
    ("shpo.py", "", "There is no file shpo.py. Did you mean shop.py?"),
    ("shop.py:agnet", "", "shop.py has no 'agnet'. Did you mean agent?"),
    ("Hello there", "", "is not of the form file.py, file.py:name or module:name"),
    ("no.such:agent", "", "There is no module 'no.such'"),
    ("a:agent", "\nimport no_such", "a.py:2: ModuleNotFoundError: No module named 'no_such'"),
    ("a.py", "x = 1\ndef broken(:\n", "a.py:2: SyntaxError"),
    ("a.py", "x = 1".encode("utf-16"), "a.py"),
    ("a.py", "import json\ndef f():\n  json.loads('')\nf()", "a.py:3: JSONDecodeError: Expecting"),
    (
        "a.py",
        "import shirube\n\nshirube.Agent('a', model='gpt-6-luna')",
        "a.py:3: OpenAIProvider has no API key",
    ),
    ("a.py", "raise SystemExit(0)", "a.py:1: SystemExit: 0. Put what runs as a script under"),
    ("a.py", "x = 1", "a.py has no Agent at its top level"),
    ("a.py", HEAD + "x, y = make('x'), make('y')", "several agents: x, y. Name one, as in a.py:x"),
    ("a.py:make", HEAD, "make needs name"),
    ("a.py:x", HEAD + "x = Agent.builder()", "not an Agent. End it with .build()"),
]


@pytest.mark.parametrize(("name", "text", "cause"), MISTAKES, ids=[each[2] for each in MISTAKES])
def test_a_mistake_is_one_line_with_its_cause(folder, name, text, cause):
    write(folder, {"a.py": text})
    assert cause in refusal("run", name, "Hello")


def test_a_fault_of_the_users_during_a_run_has_its_line_and_a_traceback_on_request(folder):
    text = HEAD + "def rules(ctx):\n  return ctx.deps.plan\nagent = make('a', instructions=rules)"
    write(folder, {"a.py": text})
    assert "a.py:5: AttributeError" in refusal("run", "a.py", "Hello", code=1)
    assert "ctx.deps.plan" in shirube("run", "a.py", "Hi", code=1, SHIRUBE_TRACEBACK="1").stderr
