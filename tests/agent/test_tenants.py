"""All that an agent keeps follows it into a tenant, or the agent is refused."""

import pytest

from shirube import Agent, Store, tool
from shirube.errors import ApprovalError, ConfigError
from shirube.graph import GraphRuntime
from shirube.memory import LocalMemory
from shirube.sessions import FileSession
from shirube.testing import ScriptedProvider, call
from tests.store.samples import dump

RULES = {"extractor": "rules"}


def desk(*script, **options):
    return Agent("desk", provider=ScriptedProvider(script or ["Noted."] * 3), **options)


class OwnMemory:
    async def add(self, **_):
        pass

    async def search(self, **_):
        return []


@pytest.mark.parametrize("kept", ["by default", "in an instance", "elsewhere"])
async def test_memory_and_the_graph_follow_the_tenant(tmp_path, kept):
    root, other = Store(tmp_path / "a.db"), Store(tmp_path / "b.db")
    memory, graph = {
        "by default": (True, RULES),
        "in an instance": (LocalMemory(), RULES | {"store": root}),
        "elsewhere": (LocalMemory(other), RULES | {"store": other}),
    }[kept]
    acme = desk(store=root.tenant("acme"), memory=memory, graph=graph)
    await acme.run("I live in Turin.", user_id="ada")
    await acme.graph.flush()
    for stranger in (acme.replace(store=root.tenant("globex")), acme.replace(store=root)):
        assert await stranger.memory.notes(user_id="ada") == []
        assert await stranger.graph.facts("ada") == []
    again = acme.replace(store=root).replace(store=root.tenant("acme"))
    assert await again.memory.notes(user_id="ada") and await again.graph.facts("ada")
    await again.forget("ada")
    assert await acme.memory.notes(user_id="ada") == await acme.graph.facts("ada") == []
    await acme.graph.stop()


def test_what_cannot_follow_a_tenant_is_refused(tmp_path):
    root = Store()
    for option in (
        {"memory": OwnMemory()},
        {"memory": LocalMemory(root.tenant("globex"))},
        {"graph": GraphRuntime()},
        {"graph": {"store": root.tenant("globex")}},
        {"session": FileSession("chat", tmp_path / "chat.json")},
    ):
        agent = desk(store=root, **option)
        with pytest.raises(ConfigError, match="tenant"):
            agent.replace(store=root.tenant("acme"))
    declared = OwnMemory()
    declared.tenant_name = "acme"
    assert desk(store=root.tenant("acme"), memory=declared).memory is declared


async def test_one_tenant_cannot_approve_anothers_refund(store):
    refunds = []

    @tool(require_approval=True)
    def refund(order: str) -> str:
        """Refund an order."""
        refunds.append(order)
        return "Refunded."

    agent = desk(call("refund", order="9"), "Asked.", "Done.", tools=[refund], store=store)
    acme, globex = (agent.replace(store=store.tenant(name)) for name in ("acme", "globex"))
    [request] = (await acme.run("Refund 9", user_id="ada", approval="defer")).approvals
    for stranger in (agent, globex):
        assert await stranger.pending_approvals() == []
        with pytest.raises(ApprovalError):
            await stranger.approve(request.id)
    await acme.approve(request.id)
    assert refunds == ["9"]


async def test_specialists_leave_nothing_in_the_root_store(store):
    expert = Agent("expert", provider=ScriptedProvider(["Yes."]), store=store, memory=True)
    billing = Agent("billing", provider=ScriptedProvider(["Paid."]), store=store, memory=True)
    script = call("ask_expert", input="Is ada@example.com known?"), call("transfer_to_billing")
    agent = desk(*script, tools=[expert.as_tool()], handoffs=[billing], store=store, memory=True)
    acme = agent.replace(store=store.tenant("acme"))
    result = await acme.run("I'm ada@example.com", user_id="ada", session_id="chat")
    assert result.output == "Paid." and "Yes." in [message.text for message in result.messages]
    assert not any((await dump(store)).values())
    assert (await store.export("ada"))["vault"] == {}
