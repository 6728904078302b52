"""Seeded random operations by two users of two tenants, through two replicas, with no waiting."""

import asyncio
import contextlib
import itertools
import random
import re

import pytest

from shirube import Agent, ApprovalError, RunConflictError, tool
from shirube.conversations import UnknownMessageError, answering, drain
from shirube.testing import Reply, ScriptedProvider, call
from tests.conversations.support import following

OWNERS = [("acme", "ada"), ("acme", "bob"), ("globex", "ada")]
STEPS = 70


class World:
    def __init__(self, stores, rng):
        self.rng, self.numbers, self.refunds = rng, itertools.count(), []
        self.sent = {owner: [] for owner in OWNERS}
        self.agents = {
            tenant: [self._agent(store.tenant(tenant)) for store in stores] for tenant, _ in OWNERS
        }

    def _agent(self, store):
        @tool(require_approval=lambda arguments: arguments["number"] % 3 == 0)
        async def refund(number: int) -> str:
            await asyncio.sleep(self.rng.random() / 100)
            self.refunds.append(number)
            return "refunded"

        provider = ScriptedProvider(self._model)
        return Agent("desk", provider=provider, tools=[refund], store=store, escalation=True)

    def _model(self, request):
        heard = " ".join(message.text for message in request.messages)
        owners = set(re.findall(r"from (\w+/\w+)", heard))
        self.mixed = getattr(self, "mixed", False) or len(owners) > 1
        calls = self.rng.choices(
            [
                [],
                [call("refund", number=next(self.numbers))],
                [call("transfer_to_human", reason="?")],
            ],
            [12, 6, 1],
        )[0]
        return Reply("Some words. " * 3, calls, delay=self.rng.random() / 50)

    def chat(self, owner):
        return self.rng.choice(self.agents[owner[0]]).conversation("chat", user_id=owner[1])

    async def step(self):
        owner = self.rng.choice(OWNERS)
        operations = [self.send] * 6 + [self.stop, self.rewind, self.staff, self.staff, self.decide]
        with contextlib.suppress(RunConflictError, ApprovalError, UnknownMessageError):
            await self.rng.choice([*operations, self.notify, self.crash])(self.chat(owner), owner)

    async def send(self, chat, owner):
        text = f"Number {next(self.numbers)} from {'/'.join(owner)}"
        self.sent[owner].append(await chat.send(text))
        if self.rng.random() < 0.3:
            await self.chat(owner).send(text, id=self.sent[owner][-1])

    async def notify(self, chat, owner):
        await chat.notify(f"News from {'/'.join(owner)}")

    async def stop(self, chat, owner):
        await chat.stop()

    async def crash(self, chat, owner):
        await drain(0)

    async def rewind(self, chat, owner):
        """Perhaps with someone else's message, which must do nothing."""
        whose = self.rng.choice([owner, owner, *OWNERS])
        if self.sent[whose]:
            at = self.rng.randrange(len(self.sent[whose]))
            await chat.rewind(self.sent[whose][at])
            assert whose == owner
            del self.sent[owner][at:]

    async def staff(self, chat, owner):
        match (await chat.read(by="maria")).status:
            case "with_staff" if self.rng.random() < 0.4:
                await chat.reply(f"Staff from {'/'.join(owner)}", by="maria")
            case "with_staff":
                await chat.hand_back(by="maria")
            case _:
                await chat.take_over(by="maria")

    async def decide(self, chat, owner):
        """Perhaps through someone else's conversation, or another tenant's agent."""
        for request in (await chat.read()).pending[:1]:
            stranger = self.rng.choice([it for it in OWNERS if it != owner])
            with pytest.raises(ApprovalError):
                await self.chat(stranger).withdraw(request.id)
            await self.rng.choice(self.agents[owner[0]]).approve(request.id)


@pytest.mark.parametrize("seed", range(2))
async def test_every_message_is_kept_once_in_order_and_has_an_ending(replicas, seed, monkeypatch):
    monkeypatch.setattr(answering, "HEAD_START_SECONDS", 0.02)
    world = World(replicas, random.Random(seed))
    async with contextlib.AsyncExitStack() as stack:
        for name in world.agents:
            stack.push_async_callback(replicas[0].drop_tenant, name)
        stack.push_async_callback(drain, 0)
        clients = {it: await stack.enter_async_context(following(world.chat(it))) for it in OWNERS}
        for _ in range(STEPS):
            await world.step()
            await asyncio.sleep(world.rng.random() / 100)
        await asyncio.gather(*(world.chat(owner).wait() for owner in OWNERS))
        await drain()

        for owner, client in clients.items():
            chat = world.chat(owner)
            await client.agrees_with(chat)
            async with following(chat) as replay:
                await replay.agrees_with(chat)
            transcript = await chat.read(limit=1000)
            assert [it.id for it in transcript.messages if it.role == "user"] == world.sent[owner]
            assert set(re.findall(r"from (\w+/\w+)", str(client.updates))) <= {"/".join(owner)}
            if transcript.messages and transcript.status == "idle":
                assert transcript.messages[-1].role != "user" or client.of("messages.removed")
            assert not silence_is_broken(transcript.messages)
    assert len(world.refunds) == len(set(world.refunds)) and not world.mixed


def silence_is_broken(messages):
    with_staff = False
    for message in messages:
        if message.code in ("staff_joined", "escalated", "staff_left"):
            with_staff = message.code != "staff_left"
        elif with_staff and message.role == "assistant":
            return True
    return False
