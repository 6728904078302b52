"""GPT-4o's recorded airline conversations (tau-bench), as an agent that says them again."""

import json
import re

from shirube import Agent, ToolCall, tool
from shirube.testing import Reply, ScriptedProvider

PLACEHOLDER = re.compile(r"\[[A-Z]+_[a-z]{12}\]")
READS = ("get_", "list_", "search_", "think", "calculate")


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


class Script:
    """One conversation. Its model can repeat personal data only as the placeholder that it saw."""

    def __init__(self, messages):
        self.prompts = [m["content"] for m in messages if m["role"] == "user"]
        self.given = [m["content"] for m in messages if m["role"] != "assistant"]
        self.replies = [m for m in messages if m["role"] == "assistant"]
        self.results = iter(m["content"] for m in messages if m["role"] == "tool")
        self.seen = {}

    def reply(self, request):
        given = [m.text for m in request.messages if m.role != "assistant"]
        if len(given) == 1:
            self.seen = {}
        if names := PLACEHOLDER.findall(given[-1]):
            shape = "(.+?)".join(map(re.escape, PLACEHOLDER.split(given[-1])))
            values = re.fullmatch(shape, self.given[len(given) - 1], re.DOTALL).groups()
            self.seen.update(zip(values, names, strict=True))
        number = len(request.messages) - len(given)
        message = self.replies[number] if number < len(self.replies) else {"content": "Goodbye."}
        calls = [
            ToolCall("", each["function"]["name"], self.as_seen(each["function"]["arguments"]))
            for each in message.get("tool_calls") or ()
        ]
        return Reply(self.as_seen(message["content"] or ""), calls=calls)

    def as_seen(self, text):
        for value, placeholder in self.seen.items():
            text = text.replace(value, placeholder)
        return text


def airline(folder, reply, run_tool, **options):
    """`run_tool` takes the run's context."""

    async def execute(arguments, ctx):
        return run_tool(ctx)

    tools = [
        tool(**each, read_only=each["name"].startswith(READS), execute=execute)
        for each in rows(folder / "tools.jsonl")
    ]
    policy = (folder / "policy.md").read_text(encoding="utf-8")
    provider = ScriptedProvider(reply)
    return Agent("airline", policy, provider=provider, tools=tools, max_turns=30, **options)
