"""All that a customer, staff or a release can do. Each says which errors it may rightly get."""

import asyncio
import contextlib

import pytest

from shirube.conversations import UnknownMessageError
from shirube.errors import ApprovalError, RunConflictError
from shirube.store.database import Statement
from tests.promises.ledger import Action
from tests.promises.world import SESSION

STAFF = "maria"


async def prompt(world, customer, *, plain=False):
    wish, run_id = world.wish(customer, plain=plain), f"run-{next(world.numbers)}"
    customer.runs[run_id] = wish
    await _run(world, customer, run_id, is_new=True)


async def plain_prompt(world, customer):
    await prompt(world, customer, plain=True)


async def retry(world, customer):
    if customer.runs:
        run_id = world.draw.choice([*customer.runs, *[[*customer.runs][-1]] * 6])
        began = any(message.run_id == run_id for message in await world.history(customer))
        await _run(world, customer, run_id, is_new=not began)


async def _run(world, customer, run_id, *, is_new):
    def approver(request):
        customer.allowed.append((Action.of(request), None))
        return True

    approval = world.draw.choices(["defer", None, approver], [6, 1, 1])[0]
    world.note(f"{run_id}, with approval={getattr(approval, '__name__', approval)}")
    agent, text = world.agent(customer), customer.runs[run_id].prompt
    options = {"user_id": customer.user, "session_id": SESSION, "run_id": run_id}
    options |= {"approval": approval, "abort_signal": world.abort_signal}
    customer.forgotten = False
    if is_new and not customer.escalated:
        customer.write_anew(world.step)
    with _refused_if(RunConflictError, lambda: customer.escalated):
        if world.draw.random() < 0.5:
            result = await agent.run(text, **options)
        else:
            result = [event async for event in agent.run_stream(text, **options)][-1].result
        world.given += result.approvals if is_new else []


async def send(world, customer):
    await _send(world, customer, world.wish(customer, plain=world.draw.random() < 0.2))


async def _send(world, customer, wish):
    chat, id = world.chat(customer), f"message-{next(world.numbers)}"
    customer.forgotten = False
    customer.write_anew(world.step)
    await chat.send(wish.prompt, id=id)
    customer.sent.append(id)
    if world.draw.random() < 0.2:
        await world.chat(customer).send(wish.prompt, id=id)


async def notify(world, customer):
    customer.forgotten = False
    await world.chat(customer).notify("A parcel is late.")


async def stop(world, customer):
    await world.chat(customer).stop()
    customer.interrupt()


async def abort(world, customer):
    world.abort_signal.set()
    await asyncio.sleep(0)


async def decide(world, customer):
    """Answer a request in any way. It may be one that has closed, or is not for that answer."""
    pending = await pending_requests(world, customer)
    known = pending if pending and world.draw.random() < 0.85 else [*customer.requests.values()]
    if not known:
        return
    request = world.draw.choice(known[-5:])
    usual = {"approval": "approve", "doubt": "approve", "external": "resolve"}
    answers = [usual.get(request.kind, "confirm"), "approve", "confirm", "deny", "withdraw"]
    answer = world.draw.choices(answers, [8, 1, 2, 1, 1])[0]
    stored = await world.store(customer).approvals.pending(decider=None)
    was_open = request.id in [each.id for each in stored]
    rivals = world.draw.choice([1, 2])
    world.note(f"{answer} {request.id} {request.kind} {Action.of(request)}, {rivals} at once")
    outcomes = await asyncio.gather(
        *(_answer(world, customer, request, answer) for _ in range(rivals)), return_exceptions=True
    )
    for outcome in outcomes:
        if outcome is not None and not isinstance(outcome, ApprovalError):
            raise outcome
    assert outcomes.count(None) <= 1, "Two decisions of one request both succeeded."
    is_due = request in pending and answer in answers_for(world, request)
    if None in outcomes:
        # Any agent can withdraw a request, even one that a former name made.
        assert is_due or (answer == "withdraw" and was_open), "It was not refused."
    elif is_due and not world.is_disturbed:
        raise outcomes[0]


async def _answer(world, customer, request, answer):
    action, agent = Action.of(request), world.agent(customer)
    if answer == "approve" or (answer == "confirm" and action.kind not in ("refund", "close")):
        customer.allowed.append((action, request.id))
    customer.call_again(action.kind, renamed=any(world.versions.values()))
    arguments = [request.id, *(["Oslo"] if answer == "resolve" else [])]
    if answer in ("approve", "deny"):
        await getattr(agent, answer)(*arguments, by=STAFF, abort_signal=world.abort_signal)
    elif world.draw.random() < 0.5:
        await getattr(agent, answer)(*arguments, user_id=customer.user)
    else:
        await getattr(world.chat(customer), answer)(*arguments)


async def pending_requests(world, customer):
    agent = world.agent(customer, replica=0)
    pending = await agent.pending_approvals(user_id=customer.user, decider=None)
    customer.requests |= {request.id: request for request in pending}
    return pending


def answers_for(world, request):
    """The answers that a pending request must take, the one that does most first."""
    takes = {"approval": ["approve"], "doubt": ["approve", "confirm"], "external": ["resolve"]}
    answers = takes.get(request.kind, ["confirm"])
    has_gone = request.tool != world.name(Action.of(request).kind)
    stale = has_gone or request.id in world.of_former_specialists
    return [*([] if stale and request.kind != "external" else answers), "deny", "withdraw"]


async def expire(world, customer):
    if pending := await pending_requests(world, customer):
        id = world.draw.choice(pending).id
        await world.pass_time(customer, "approvals", "expires_at", "id = ?", id)


async def rename_tool(world, customer):
    world.release(world.draw.choice(world.kinds))


async def rename_agent(world, customer):
    renamed = world.draw.choice(["desk", "billing"])
    for each in world.customers if renamed == "billing" else ():
        stored = await world.store(each).approvals.pending(decider=None)
        world.of_former_specialists |= {it.id for it in stored if it.agent.startswith("billing")}
    world.release(renamed)


async def trim(world, customer):
    world.budget = world.draw.choice([0, 150, 600, 64_000])
    world.note(f"max_history_tokens={world.budget}")
    world.release()


async def escalate(world, customer):
    customer.forgotten = False
    await world.chat(customer).escalate("She is cross.")
    _silence(customer)


async def take_over(world, customer):
    customer.forgotten = False
    await world.chat(customer).take_over(by=STAFF)
    _silence(customer)


def _silence(customer):
    customer.fence()
    customer.escalated = True


async def reply(world, customer):
    chat = world.chat(customer)
    status = (await chat.read(limit=1)).status
    with _refused_if(RunConflictError, lambda: status != "with_staff"):
        await chat.reply(f"Staff of {customer} here.", by=STAFF)


async def hand_back(world, customer):
    chat, was_escalated = world.chat(customer), customer.escalated
    customer.escalated = False
    with _refused_if(RunConflictError, lambda: not was_escalated):
        match world.draw.randrange(4):
            case 0:
                await chat.cancel_escalation()
            case 1:
                await world.pass_time(customer, "sessions", "expires_at")
            case _:
                await chat.hand_back(by=STAFF, note="All is well.")


async def rewind(world, customer):
    chat = world.chat(customer)
    if ids := [it.id for it in (await chat.read(limit=1000)).messages if it.role == "user"]:
        id = world.draw.choice(ids[-3:])
        world.note(f"from {id}")
        accepted = customer.sent
        with _refused_if(RunConflictError, lambda: True):  # The model may call for a person.
            await chat.rewind(id)
            customer.sent = [it for it in accepted if it not in ids[ids.index(id) :]]
            customer.answer_taken_back = customer.sent[-1] if customer.sent else None


async def clear(world, customer):
    await world.agent(customer).store.sessions.clear(customer.user, SESSION)
    customer.erase()


async def delete(world, customer):
    await world.chat(customer).delete()
    customer.erase()


async def forget(world, customer):
    await world.agent(customer).forget(customer.user)
    customer.erase()
    customer.forgotten = True


async def lose_lease(world, customer):
    """The holder seemed dead for a while, and another process has had the session since."""
    sql = "UPDATE sessions SET holder = NULL, held_until = 0 WHERE user_id = ?"
    await world.store(customer)._db.write(Statement(sql, (customer.user,)))
    customer.fence()
    await world.doubt_unsaved_effects(customer)


async def trespass(world, customer):
    """Name what is another user's, or another tenant's."""
    other = world.draw.choice([it for it in world.customers if it is not customer])
    agent, chat = world.agent(customer), world.chat(customer)
    for request in await pending_requests(world, other):
        attempts = [
            agent.confirm(request.id, user_id=customer.user),
            agent.resolve(request.id, "Oslo", user_id=customer.user),
            agent.withdraw(request.id, user_id=customer.user),
            chat.confirm(request.id),
            chat.withdraw(request.id),
            *([agent.approve(request.id)] if other.tenant != customer.tenant else []),
        ]
        for outcome in await asyncio.gather(*attempts, return_exceptions=True):
            assert isinstance(outcome, ApprovalError), outcome
    for id in other.sent[-1:]:
        for attempt in (chat.rewind, chat.attachment, lambda id: chat.rate(id, 1)):
            with pytest.raises(UnknownMessageError):
                await attempt(id)
    for run_id, wish in list(other.runs.items())[-1:]:
        if await agent.store.runs.get(run_id):
            assert other.tenant == customer.tenant
            customer.forgotten = False
            with pytest.raises(RunConflictError):
                await agent.run(
                    wish.prompt, user_id=customer.user, session_id=SESSION, run_id=run_id
                )


@contextlib.contextmanager
def _refused_if(error, is_right):
    try:
        yield
    except error:
        if not is_right():
            raise
