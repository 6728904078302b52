"""Agents on a scripted model, and the three ways to run one. Every pitfall holds for each way."""

import asyncio
import json

import pytest

from shirube import Agent
from shirube.testing import ScriptedProvider


def scripted(replies, name="assistant", instructions="Be concise.", **options):
    """An agent that gives `replies`, and its provider."""
    provider = ScriptedProvider(replies)
    options.setdefault("retry", {"base_delay": 0})
    return Agent(name, instructions, provider=provider, **options), provider


def results(request):
    """The tool results in a request or a run's result."""
    return [message.text for message in request.messages if message.role == "tool"]


def error_in(text):
    return json.loads(text)["error"]


def kinds(events):
    return [event.type for event in events]


def visible(events):
    """The text that a consumer who obeys `text.reset` is left with, for the last model call."""
    text = ""
    for event in events:
        if event.type == "text.streamed":
            text += event.delta
        elif event.type in ("text.reset", "tool.started"):
            text = ""
    return text


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def _plain(agent, prompt, **options):
    return await agent.run(prompt, **options)


async def _sync(agent, prompt, **options):
    return await asyncio.to_thread(agent.run_sync, prompt, **options)


async def _streamed(agent, prompt, **options):
    events = [event async for event in agent.run_stream(prompt, **options)]
    assert events == events[-1].result.events
    return events[-1].result


@pytest.fixture(params=[_plain, _sync, _streamed], ids=["async", "sync", "stream"])
def go(request):
    """`await go(agent, prompt, ...)` gives the run's result."""
    return request.param
