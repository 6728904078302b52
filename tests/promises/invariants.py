"""What must hold after every step."""

import asyncio
import contextlib
import re
from collections import defaultdict
from dataclasses import replace

from shirube.store.database import Statement
from shirube.testing import ScriptedProvider
from tests.conversations.support import Client
from tests.promises.ledger import Action
from tests.promises.operations import STAFF, answers_for, pending_requests
from tests.promises.world import SESSION, TOO_LATE
from tests.store.samples import dump
from tests.support.vendor import FORMATS, MODELS


class Invariants:
    def __init__(self, world, vendor):
        self._world, self._vendor = world, vendor
        self._providers = {format: vendor.provider(format) for format in FORMATS}
        self._rows, self._clients = {}, defaultdict(Client)

    async def check(self, customer):
        world = self._world
        assert not world.faults
        rows = await self._only_own_rows_have_changed(customer)
        assert not (customer.forgotten and any(rows.values())), "A forgotten user has rows."
        pending = await self._requests_are_listed(customer)
        transcript = await world.chat(customer, replica=0).read(limit=1000)
        self._messages_are_stored_once_and_answered(customer, transcript)
        await self._the_feed_leads_to(transcript, customer)
        for request in world.requests[:1]:
            await self._is_valid(request, [FORMATS[world.step % len(FORMATS)]])

        # On a copy, since a prompt or a decision would settle what later steps should find.
        agent, model, effects = await self._copy(rows)
        await self._next_prompt_gets_an_answer(agent, model, customer)
        await self._requests_can_be_decided(agent, effects, customer, pending)

    async def _only_own_rows_have_changed(self, customer):
        for each in self._world.customers:
            rows = await dump(self._world.store(each), each.user)
            if each is not customer:
                assert rows == self._rows.get(str(each), {table: set() for table in rows}), each
            self._rows[str(each)] = rows
        return self._rows[str(customer)]

    async def _requests_are_listed(self, customer):
        world = self._world
        pending = await pending_requests(world, customer)
        wished = {action for wish in customer.wishes for action in wish.actions}
        for request in pending:
            assert Action.of(request) in wished and request.arguments["contact"] == customer.contact
            assert request.id not in customer.used, "A request whose call has run is pending."
        calls = [(request.tool, Action.of(request)) for request in pending]
        assert len(set(calls)) == len(calls), "One call has two requests."
        if not world.is_disturbed:
            assert {it.id for it in world.given} <= {it.id for it in pending}
        return pending

    def _messages_are_stored_once_and_answered(self, customer, transcript):
        messages = transcript.messages
        assert transcript.status != "working"
        assert [it.id for it in messages if it.id in customer.sent] == customer.sent
        if transcript.status == "idle" and messages and messages[-1].id in customer.sent:
            assert messages[-1].id == customer.answer_taken_back, "A message has no answer."
        escalated = False
        for message in messages:
            assert set(re.findall(r"of (\w+/\w+)", message.text)) <= {str(customer)}
            assert TOO_LATE not in message.text, "A run spoke after it had lost the session."
            assert not (escalated and message.role == "assistant"), "The agent spoke over staff."
            if message.code in ("escalated", "staff_joined"):
                escalated = True
            elif message.code in ("staff_left", "nobody_available", "escalation_cancelled"):
                escalated = False
        assert escalated == (transcript.status != "idle")

    async def _the_feed_leads_to(self, transcript, customer):
        """For a client that comes back with its cursor after each step."""
        client, wanted = self._clients[str(customer)], transcript.to_dict()["messages"]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(20):
                while (client.messages, client.status) != (wanted, transcript.status):
                    feed = self._world.chat(customer, replica=1).follow(after=client.cursor)
                    async with contextlib.aclosing(feed):
                        async for update in feed:
                            client.take(update)
                            if (client.messages, client.status) == (wanted, transcript.status):
                                break
        assert (client.messages, client.status) == (wanted, transcript.status)

    async def _copy(self, rows):
        store = self._world.replicas[0].tenant("copy")
        batch = [Statement(f"DELETE FROM {table}") for table in rows]
        for table, found in rows.items():
            if found and table != "runs":
                slots = ", ".join("?" * len(next(iter(found))))
                batch.append(
                    Statement(f"INSERT INTO {table} VALUES ({slots})", [*found], many=True)
                )
        await store._db.write(*batch)
        model, effects = ScriptedProvider(lambda request: "Hello."), []

        async def effect(ctx, action, contact):
            effects.append((action, contact))

        return self._world.build(store, model, effect), model, effects

    async def _next_prompt_gets_an_answer(self, agent, model, customer):
        if customer.escalated:
            await agent.conversation(SESSION, user_id=customer.user, revive=False).hand_back(
                by=STAFF
            )
        result = await agent.run("Hello?", user_id=customer.user, session_id=SESSION)
        assert result.output == "Hello."
        await self._is_valid(model.requests[-1], FORMATS)

    async def _is_valid(self, request, formats):
        self._vendor.reset()
        for format in formats:
            await self._providers[format].complete(replace(request, model=MODELS[format]))
        assert not self._vendor.rejected

    async def _requests_can_be_decided(self, agent, effects, customer, pending):
        for request in pending:
            if (await agent.store.approvals.get(request.id)).status == "superseded":
                continue
            effects.clear()
            match answers_for(self._world, request)[0]:
                case "approve":
                    await agent.approve(request.id, by=STAFF)
                    assert effects == [(Action.of(request), customer.contact)]
                case "confirm":
                    await agent.confirm(request.id, user_id=customer.user)
                case "resolve":
                    await agent.resolve(request.id, "Oslo", user_id=customer.user)
                case "deny":
                    await agent.deny(request.id, by=STAFF)
                    assert effects == []
            assert (await agent.store.approvals.get(request.id)).status != "pending"
