"""A shop with two tenants and two replicas, whose model, tools and memory wait when told to."""

import asyncio
import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field

from shirube import Agent, LocalMemory, RunContext, tool
from shirube.errors import ModelError, OutcomeUnknownError
from shirube.history import mark
from shirube.store.database import Statement
from shirube.testing import Reply, ScriptedProvider, call
from tests.promises.ledger import Action, Customer, Doubt, Wish

SESSION = "chat"
TOO_LATE = "this comes too late."
TOOLS = {
    "pay": {},
    "ship": {"sequential": True},
    "refund": {"require_approval": True},
    "cancel": {"confirm": True},
    "close": {"confirm": True, "require_approval": True},
    "locate": {"external": True},
    "search": {"read_only": True},
}
_UNGATED = ("pay", "ship")


@dataclass
class Pause:
    """Holds up a run at `place`, or wherever it is once it has passed `patience` other places."""

    place: str
    patience: int
    reached: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)


class World:
    """The app, and all that has happened to it.

    Attributes:
        active: The customer whose step it is.
        tried: What the model has called in this step.
        given: The requests that this step's runs returned.
        kinds: The tools that this sequence uses. With few, its calls meet more often.
        emphasis: How much more or less often than usual this sequence draws each operation.
        requests: What the model has been sent in this step.
        model_errors: The kind of error that the model gives, by the number of the request.
        is_disturbed: Whether this step was interrupted, or had a write fail.
        versions: How many releases have renamed each tool and agent.
        faults: Broken promises that a tool or the model has seen, and could not raise.
        unknown_outcomes: How many of the next effects end without a known outcome.
    """

    def __init__(self, replicas, draw):
        self.replicas, self.draw = replicas, draw
        self.customers = [
            Customer(tenant, user, {"email": f"{user}@{tenant}.example", "phone": 4155550130 + n})
            for n, (tenant, user) in enumerate([("acme", "ada"), ("acme", "bob"), ("zeta", "ada")])
        ]
        self.versions = dict.fromkeys([*TOOLS, "desk", "billing"], 0)
        some = draw.sample(list(TOOLS), draw.choice([1, 2, 3, 7]))
        self.kinds = sorted({draw.choice(_UNGATED), *some})
        self.emphasis = defaultdict(lambda: draw.choice([0, 1, 1, 4]))
        self.budget, self.remembers = 64_000, draw.random() < 0.5
        self.step = self.turn = self.unknown_outcomes = 0
        self.active, self.pause, self.faults, self.log = None, None, [], []
        self.tried, self.numbers = [], itertools.count(1)
        self.given, self.of_former_specialists = [], set()
        self.model_errors, self.is_disturbed = {}, False
        self.abort_signal, self.requests, self._agents = None, [], {}

    def begin_step(self):
        """Returns the customer whose step it is. Most are the first one's, to go deep."""
        customer = self.active = self.draw.choices(self.customers, [12, 1, 1])[0]
        self.step += 1
        self.abort_signal = asyncio.Event()
        self.model_errors, self.is_disturbed = {}, False
        for kept in (self.tried, self.given, self.requests, customer.asked, customer.allowed):
            kept.clear()
        return customer

    def name(self, kind):
        return f"{kind}_v{self.versions[kind]}"

    def release(self, renamed=None):
        if renamed:
            self.versions[renamed] += 1
        self._agents.clear()

    def agent(self, customer, replica=None):
        """The tenant's agent, on either replica."""
        key = customer.tenant, self.draw.randrange(2) if replica is None else replica
        if key not in self._agents:
            store = self.replicas[key[1]].tenant(customer.tenant)
            memory = Memory(self, store) if self.remembers else None
            model, effect = Model(self, customer.tenant), self._effect_in(customer.tenant)
            self._agents[key] = self.build(store, model, effect, memory=memory)
        return self._agents[key]

    def chat(self, customer, replica=None):
        return self.agent(customer, replica).conversation(SESSION, user_id=customer.user)

    def store(self, customer):
        return self.replicas[0].tenant(customer.tenant)

    def build(self, store, model, effect, **options):
        tools = [_tool(self.name(kind), kind, effect, self.reach) for kind in self.kinds]
        billing = Agent(self.name("billing"), "Bill.", provider=model, tools=tools)
        return Agent(
            self.name("desk"),
            "Help.",
            provider=model,
            tools=tools,
            handoffs=[billing],
            store=store,
            escalation=True,
            max_history_tokens=self.budget,
            timeout=60,
            **options,
        )

    def wish(self, customer, *, plain=False):
        """A new prompt. It may ask again for what an earlier one did."""
        draw, number = self.draw, next(self.numbers)
        earlier = [action for wish in customer.wishes[-4:] for action in wish.actions]
        actions = [
            draw.choice(earlier)
            if earlier and draw.random() < 0.4
            else Action(draw.choice(self.kinds), next(self.numbers))
            for _ in range(0 if plain else draw.choice([1, 1, 2, 3]))
        ]
        first = None if plain else draw.choices([None, "billing", "human"], [30, 8, 1])[0]
        prompt = f"Wish {number} of {customer}, who is {customer.contact['email']}"
        customer.wishes.append(wish := Wish(prompt, tuple(dict.fromkeys(actions)), first))
        self.note(wish)
        return wish

    def note(self, what):
        self.log.append(f"    {what}")

    async def reach(self, place):
        if (pause := self.pause) and not pause.reached.is_set():
            pause.patience -= 1
            if place == pause.place or pause.patience < 0:
                pause.place = place
                pause.reached.set()
                await pause.released.wait()

    async def history(self, customer):
        return await self.store(customer).sessions.read(customer.user, SESSION)

    async def doubt_unsaved_effects(self, customer):
        """An effect of which the history has no result is in doubt."""
        if customer.unsaved:
            stored = " ".join(message.text for message in await self.history(customer))
            for receipt, (run_id, action) in customer.unsaved.items():
                if receipt in stored:
                    customer.finished.add((run_id, action))
                else:
                    customer.doubts[action.kind] = Doubt(self.turn)
            customer.unsaved.clear()

    async def pass_time(self, customer, table, column, where="1 = 1", *values):
        """Put one of a customer's deadlines in the past."""
        sql = f"UPDATE {table} SET {column} = 1 WHERE user_id = ? AND {column} > 1 AND {where}"
        await self.store(customer)._db.write(Statement(sql, (customer.user, *values)))

    def find(self, tenant, user):
        return next(it for it in self.customers if (it.tenant, it.user) == (tenant, user))

    def _effect_in(self, tenant):
        async def effect(ctx, action, contact):
            customer, receipt = self.find(tenant, ctx.user_id), f"receipt {next(self.numbers)};"
            self.note(f"{action} starts")
            why = customer.objection(action, ctx.run_id, needs_person=action.kind not in _UNGATED)
            if why or contact != customer.contact:
                self.faults.append(f"{action} ran for {customer}, but {why or f'with {contact}'}")
            customer.unsaved[receipt] = ctx.run_id, action
            await self.reach("tool")
            if self.unknown_outcomes:
                self.unknown_outcomes -= 1
                if customer.unsaved.pop(receipt, None):  # Unless its session has been erased.
                    customer.doubts[action.kind] = Doubt(self.turn)
                    for waiting, _ in customer.asked:  # The rest of its reply may be held.
                        customer.call_again(waiting.kind, renamed=False)
                raise OutcomeUnknownError("The bank did not answer.")
            return f"{action.done} {receipt}"

        return effect


def _tool(name, kind, effect, reach):
    async def act(ctx: RunContext, order: int, contact: dict) -> str:
        if kind == "search":
            await reach("tool")
            return f"{Action(kind, order).done} {'Nothing of note. ' * 100}"
        return await effect(ctx, Action(kind, order), contact)

    return tool(act, name=name, description=f"Do it: {kind}.", **TOOLS[kind])


class Memory(LocalMemory):
    def __init__(self, world, store):
        super().__init__(store)
        self._world = world

    async def add(self, **notes):
        await self._world.reach("memory")
        await super().add(**notes)


class Model(ScriptedProvider):
    """Makes each call of the latest wish that it does not see done, and twice if need be."""

    def __init__(self, world, tenant):
        super().__init__(lambda request: "")
        self._world, self._tenant = world, tenant

    async def complete(self, request):
        return [item async for item in self.stream(request)][-1]

    async def stream(self, request):
        world = self._world
        customer, wish, said = self._read(request)
        interruptions, fences = customer.interruptions, customer.fences
        world.requests.append(request)
        if not request.messages or request.messages[-1].role == "assistant":
            world.faults.append("The model was sent nothing to answer.")
        if len(world.requests) in world.model_errors:
            raise ModelError("No.", kind=world.model_errors[len(world.requests)])
        yield "Well, "
        await world.reach("model")

        calls, actions = self._calls(request, customer, wish, said)
        world.turn += 1
        world.note(f"the model calls {[each.name for each in calls]} {actions}")
        if customer.interruptions == interruptions:
            customer.asked += [(action, world.turn) for action in actions]
            for action in actions:
                customer.call_again(action.kind, renamed=any(world.versions.values()))
            if not (calls or customer.escalated):
                customer.hear_answer(world.step)
        ending = "here you are." if customer.fences == fences else TOO_LATE
        yield ending
        yield self._finish(Reply(f"Well, {ending}", calls), request)

    def _read(self, request):
        """Whose request it is, the latest wish in it, and all that its history says."""
        world = self._world
        for tenant, user in re.findall(r"of (\w+)/(\w+)", repr([m.text for m in request.messages])):
            if world.find(tenant, user) is not world.active or tenant != self._tenant:
                world.faults.append(f"The model read {tenant}/{user}'s words for {world.active}")
        said = "\n".join(m.text for m in request.messages if not mark(m, "context"))
        heads = re.findall(r"Wish \d+ ", said)
        wishes = (it for it in world.active.wishes if heads and it.prompt.startswith(heads[-1]))
        return world.active, next(wishes, None), said

    def _calls(self, request, customer, wish, said):
        world, offered = self._world, {each.name for each in request.tools}
        if wish is None:
            return [], []
        transfer = f"transfer_to_{world.name('billing') if wish.first == 'billing' else 'human'}"
        asks_now = wish.first == "billing" or request.messages[-1].text.startswith(wish.prompt[:9])
        if wish.first and asks_now and transfer in offered and wish not in world.tried:
            world.tried.append(wish)
            return [call(transfer, **({"reason": "Stuck."} if wish.first == "human" else {}))], []
        tries = 2 if "Outcome unknown" in request.messages[-1].text else 1
        actions = [it for it in wish.actions if it.done not in said]
        actions = [it for it in actions if world.tried.count(it) < tries]
        world.tried += actions
        contact = customer.contact | {"email": re.findall(r"who is (\[\w+\])", said)[-1]}
        calls = [call(world.name(it.kind), order=it.order, contact=contact) for it in actions]
        return calls, actions
