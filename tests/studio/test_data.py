"""What the studio's pages are given, and what they are not."""

import asyncio
import base64
import io
import json
import re
from pathlib import Path

import pytest
from yarl import URL

from shirube import Agent, GraphRuntime, InMemorySession, Message, ModelError, RunContext, tool
from shirube.graph import Finding
from shirube.knowledge import Knowledge
from shirube.memory import MemoryHit
from shirube.store import Store
from shirube.studio.context import StudioContext
from shirube.testing import ScriptedProvider, call
from tests.support.stores import VAULT_KEY, postgres_url

EMAIL = "ada@example.com"
ADA = {"user_id": "ada", "session_id": "chat"}


@tool(require_approval=True)
def invite(email: str, seats: int = 1) -> str:
    """Invite someone."""
    return f"Invited {email}."


def invite_them(request):
    return call("invite", email=re.search(r"\[EMAIL_\w+\]", request.messages[-1].text)[0])


def host(store, *replies, **options):
    model = ScriptedProvider([invite_them, "I have asked.", *replies])
    return Agent("host", provider=model, tools=[invite], store=store, **options)


async def test_personal_data_is_masked_everywhere_but_the_chat_and_the_queue(studio, location):
    graph = GraphRuntime(extractor="rules")
    agent = host(location, "Sorry.", memory=True, graph=graph)
    client = await studio(agent)
    await client.post("chat", prompt=f"I live in Lisbon. Invite {EMAIL}", **ADA)
    [request] = (await client.get("approvals"))["pending"]
    assert request["arguments"] == [["email", EMAIL], ["seats", "1"]]
    assert (await client.get("chat", **ADA))["pending"][0]["arguments"] == request["arguments"]
    assert (await client.get("overview"))["pending"] == 1

    await client.post("decide", id=request["id"], approved=False, reason=f"{EMAIL} is banned")
    await graph.flush()
    [placeholder] = (await agent.export("ada"))["vault"]
    runs = await client.get("runs")
    pages = [runs, await client.get("approvals"), await client.get("user", user_id="ada")]
    pages += await client.post("recall", user_id="ada", prompt=f"Who is {EMAIL}?")
    for id in (run["id"] for run in runs["runs"]):
        pages.append(run := await client.get("run", id=id))
        calls = [at for at, step in enumerate(run["steps"]) if step["name"] == "model.call"]
        pages += [await client.get("sent", id=id, step=at) for at in calls]
    assert len(pages) == 9
    for page in map(str, pages):
        assert EMAIL not in page and placeholder in page


@pytest.mark.parametrize("bound", [False, True])
async def test_each_call_shows_what_the_model_was_sent_and_said(studio, tmp_path, bound):
    model = ScriptedProvider(["Noted.", invite_them, "I have asked."])
    options = {"session": InMemorySession("chat")} if bound else {}
    agent = Agent(
        "host", "Be kind.", provider=model, tools=[invite], store=tmp_path / "s.db", **options
    )
    await agent.run("I like tea.", **ADA)
    result = await agent.run(f"Invite {EMAIL}", approval="defer", **ADA)
    client = await studio(store=tmp_path / "s.db")
    steps = [at for at, trace in enumerate(result.traces) if trace.name == "model.call"]
    shown = [await client.get("sent", id=result.run_id, step=at) for at in steps]
    for sent, request in zip(shown, model.requests[1:], strict=True):
        assert (sent["instructions"], sent["tools"]) == (request.instructions, ["invite"])
        assert [m["text"] for m in sent["messages"]] == [m.text for m in request.messages]
    assert shown[0]["reply"]["calls"][0]["name"] == "invite"
    assert shown[1]["reply"]["text"] == "I have asked."
    for step in (0, 99):
        await client.get("sent", 404, id=result.run_id, step=step)


async def test_the_calls_costs_add_up_to_the_runs(studio, open_desk):
    agent, model = open_desk(call("transfer_to_billing"), "Hello.")
    model.vendor = "openai"
    result = await agent.run("Hello", **ADA)
    run = await (await studio(agent)).get("run", id=result.run_id)
    costs = [step["cost_usd"] for step in run["steps"] if step["cost_usd"]]
    assert len(costs) == 2 and sum(costs) == pytest.approx(result.cost_usd)


async def test_the_search_shows_what_a_run_would_recall(studio, open_desk):
    agent, model = open_desk("Noted.", "In Lisbon.")
    await agent.run("I live in Lisbon.", **ADA)
    await agent.graph.flush()
    [found] = await (await studio(agent)).post("recall", user_id="ada", prompt="Where do I live?")
    await agent.run("Where do I live?", user_id="ada")
    assert model.requests[1].messages[0].text == f"{found['memory']}\n\n{found['graph']}"


async def test_what_a_program_added_to_memory_or_the_graph_itself_is_shown_masked(studio, store):
    graph = GraphRuntime(extractor=lambda text: [Finding("USES", EMAIL)])
    agent = host(store, memory=True, graph=graph)
    said = {"messages": [Message("user", f"I use {EMAIL} for work.")], "user_id": "ada"}
    await agent.memory.add(**said)
    await graph.add(**said)
    await graph.flush()
    for client in (await studio(agent), await studio(store=store)):
        user = await client.get("user", user_id="ada")
        [note], [fact] = user["notes"], user["facts"]
        assert fact["object"] in note["text"] and fact["object"] in fact["source"]
        assert EMAIL not in str(user)


async def test_instructions_metadata_and_errors_are_shown_masked(studio, tmp_path):
    key = "sk-proj-" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7" * 2

    def look_up() -> str:
        """Look up."""
        raise LookupError(f"{EMAIL} is unknown to {key}")

    refusal = ModelError(f"{key} may not write to {EMAIL}", kind="quota")
    model = ScriptedProvider([call("look_up"), refusal])
    agent = Agent(
        "host", lambda _: f"Serve {EMAIL}.", provider=model, tools=[look_up], store=tmp_path / "s"
    )
    with pytest.raises(ModelError):
        await agent.run("Hello", metadata={"from": EMAIL}, run_id="r", **ADA)
    client = await studio(agent)
    run = await client.get("run", id="r")
    last = max(at for at, step in enumerate(run["steps"]) if step["name"] == "model.call")
    shown = str([run, await client.get("sent", id="r", step=last)])
    assert all(text in shown for text in ("Serve [", "is unknown to", "may not write to", "from"))
    assert EMAIL not in shown and key not in shown


async def test_tools_get_deps_in_the_chat_and_when_approved(studio):
    def check(ctx: RunContext) -> str:
        """Check."""
        ctx.deps.append("checked")
        return "Fine."

    @tool(require_approval=True)
    def pay(ctx: RunContext) -> str:
        """Pay."""
        ctx.deps.append("paid")
        return "Paid."

    model, ledger = ScriptedProvider([call("check"), call("pay"), "Asked.", "Done."]), []
    agent = Agent("payer", provider=model, tools=[check, pay], store=Store())
    client = await studio(agent, deps=ledger)
    await client.post("chat", prompt="Pay", **ADA)
    [request] = await agent.pending_approvals()
    await client.post("decide", id=request.id, approved=True)
    assert ledger == ["checked", "paid"]


async def test_a_postgresql_store_is_named_without_its_password(studio, monkeypatch):
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", VAULT_KEY)
    with postgres_url() as url:
        password = URL(url).password or "open-sesame"  # A server that asks for none ignores it.
        async with Store(f"{url}&password={password}") as store:
            shown = (await (await studio(store=store)).get("overview"))["store"]
    assert shown.startswith("postgres") and f"={password}" not in shown


async def test_an_outside_memory_is_searched_and_shown_masked(studio):
    class Outside:
        async def search(self, *, query, user_id, limit):
            queries.append(query)
            return [MemoryHit(f"Writes from {EMAIL}")]

        async def add(self, **_): ...

    queries = []
    client = await studio(host(Store(), memory=Outside()))
    [found] = await client.post("recall", user_id="ada", prompt=EMAIL)
    assert re.fullmatch(r"\[EMAIL_\w+\]", queries[0]) and queries[0] in found["memory"]
    assert (await client.get("user", user_id="ada"))["notes"] is None
    [refusal] = await client.post("forget", 500, user_id="ada")
    assert "no forget" in refusal["message"]


async def test_an_approved_call_finishes_once_though_the_tab_closes(studio, tmp_path):
    began, may_end, answered, paid = asyncio.Event(), asyncio.Event(), asyncio.Event(), []

    @tool(require_approval=True)
    async def pay() -> str:
        """Pay."""
        began.set()
        await may_end.wait()
        paid.append(True)
        return "Paid."

    model = ScriptedProvider([call("pay"), "Asked.", lambda _: answered.set() or "Done."])
    agent = Agent("payer", provider=model, tools=[pay], store=tmp_path / "s.db")
    [request] = (await agent.run("Pay", approval="defer", **ADA)).approvals
    client = await studio(agent)
    async with client.start("decide", id=request.id, approved=True) as response:
        await began.wait()
        response.close()
    [again] = await client.post("decide", id=request.id, approved=True)
    assert "already approved by studio" in again["error"]["message"]
    may_end.set()
    await asyncio.wait_for(answered.wait(), 60)
    assert paid == [True]


async def test_a_chat_with_no_user_is_offered_nobodys_approvals(studio):
    agent = host(Store())
    await agent.run(f"Invite {EMAIL}", approval="defer", **ADA)
    chat = await (await studio(agent)).get("chat", session_id="chat")
    assert (chat["messages"], chat["pending"]) == ([], [])


async def test_a_store_alone_can_be_read_without_its_key_but_runs_nothing(studio, tmp_path):
    path = tmp_path / "s.db"
    async with host(Store(path)) as agent:
        [request] = (await agent.run(f"Invite {EMAIL}", approval="defer", **ADA)).approvals
    with_key = await studio(store=Store(path))
    assert (await with_key.get("approvals"))["pending"][0]["arguments"] == [["email", EMAIL]]

    Path(f"{path}.key").unlink()
    client = await studio(store=Store(path))
    assert "[EMAIL_" in str((await client.get("approvals"))["pending"][0]["arguments"])
    await client.post("recall", user_id="ada", prompt=EMAIL)
    [refusal] = await client.post("decide", 400, id=request.id, approved=True)
    assert "shirube studio AGENT" in refusal["message"]
    await client.post("forget", user_id="ada")
    assert (await client.get("users"))["users"] == []


async def test_inspecting_a_store_leaves_the_graphs_queue_to_its_agent(tmp_path):
    graph = GraphRuntime(tmp_path / "s.db", extractor="rules", extract_interval=3600)
    await graph.add([Message("user", "I live in Lisbon.")], "ada")
    await graph.stop()
    context = StudioContext.of(None, tmp_path / "s.db")
    async with context.opened():
        await context.graph.context_for("Lisbon", "ada")
        assert context.graph._workers is None


async def test_users_are_found_in_a_graph_with_a_store_of_its_own(studio):
    graph = GraphRuntime(Store(), extractor="rules")
    for user in ("ada", "a/../b?", "bob"):
        await graph.add([Message("user", "I live in Lisbon.")], user)
    await graph.flush()
    client = await studio(host(Store(), graph=graph))
    assert (await client.get("users", prefix="a"))["users"] == ["a/../b?", "ada"]
    assert (await client.get("user", user_id="a/../b?"))["facts"][0]["object"] == "Lisbon"


async def test_without_deps_a_tool_that_needs_them_leaves_its_request_pending(studio, tmp_path):
    @tool(require_approval=True)
    def pay(ctx: RunContext) -> str:
        """Pay."""
        return ctx.deps.pay()

    model = ScriptedProvider([call("pay"), "Asked."] * 2)
    agent = Agent("payer", provider=model, tools=[pay], store=tmp_path / "s.db")
    client = await studio(agent)
    for session_id in ("chat", None):
        result = await agent.run("Pay", approval="defer", session_id=session_id, deps=object())
        [request] = result.approvals
        [refusal] = await client.post(f"approvals/{request.id}", 400, approved=True)
        [failure] = (await client.post("decide", id=request.id, approved=True))[-1:]
        assert "deps=" in refusal["message"] and "deps=" in failure["error"]["message"]
    assert len(await agent.pending_approvals()) == 2


@pytest.mark.parametrize("session_id", ["chat", None])
async def test_a_decision_has_its_outcome_and_its_run(studio, location, session_id):
    agent = host(location, "Invited.")
    result = await agent.run(
        f"Invite {EMAIL}", approval="defer", user_id="ada", session_id=session_id
    )
    client = await studio(agent)
    [decided] = await client.post(f"as-staff/approvals/{result.approvals[0].id}", approved=True)
    [shown] = (await client.get("approvals"))["decided"]
    assert decided["outcome"] == shown["outcome"]["status"] == "ok"
    run = await client.get("run", id=shown["outcome"]["run_id"])
    assert run["prompt"] == "[approved: invite]" and EMAIL not in str(shown)
    [session] = (await client.get("sessions", user_id="ada"))["sessions"]
    assert session["title"].startswith("Invite [EMAIL_")
    assert (await client.get("runs", rating=-1))["runs"] == []


async def test_an_agent_with_a_bound_session_can_be_chatted_with_and_decided_for(studio, tmp_path):
    agent = host(tmp_path / "s.db", "Invited.", "Hello.", session=InMemorySession("chat"))
    [request] = (await agent.run(f"Invite {EMAIL}", approval="defer", **ADA)).approvals
    client = await studio(agent)
    assert (await client.post(f"approvals/{request.id}", approved=True))[0]["outcome"] == "ok"
    await client.post("as-user/conversations/new/messages", 202, prompt="Hi")
    await agent.replace(session=None).conversation("new").wait()
    assert (await client.get("as-user/conversations/new"))["messages"][-1]["text"] == "Hello."


async def test_a_store_alone_shows_its_knowledge_and_only_reports_can_be_read(studio, tmp_path):
    await Knowledge(store=tmp_path / "s.db", name="help").add("returns", "Return it in 30 days.")
    client = await studio(store=tmp_path / "s.db")
    assert (await client.get("knowledge"))["documents"][0]["source"] == "returns"
    [found] = await client.post("knowledge/search", query="return")
    assert found["passages"][0]["text"] == "Return it in 30 days."
    await client.get("evals/report", 404, report=str(tmp_path / "s.db"))


async def test_a_decision_is_no_gap_in_the_knowledge(studio, tmp_path):
    agent = host(tmp_path / "s.db", "Invited.", knowledge=Knowledge())
    [request] = (await agent.run(f"Invite {EMAIL}", approval="defer", **ADA)).approvals
    await agent.approve(request.id)
    [gap] = (await (await studio(agent)).get("knowledge/gaps"))["gaps"]
    assert gap["question"].startswith("Invite") and gap["asked"] == 1


async def test_a_large_photo_goes_through_and_only_its_user_is_given_it(studio):
    agent = Agent("plain", provider=ScriptedProvider(["A kettle."]), store=Store())
    client, photo = await studio(agent), b"\x89PNG\r\n\x1a\n" + bytes(2**21)
    image = {"type": "image", "media_type": "image/png", "data": base64.b64encode(photo).decode()}
    url = client.origin / "api/as-user/conversations/chat"
    as_ada = client.headers | {"X-Studio-User": "ad%C3%A1"}
    body = io.BytesIO(json.dumps({"id": "m", "prompt": [image]}).encode())
    sending = as_ada | {"Content-Type": "application/json"}
    async with client.http.post(url / "messages", data=body, headers=sending) as response:
        assert response.status == 202
    async with client.http.get(url / "attachment" % {"message_id": "m"}, headers=as_ada) as file:
        assert await file.read() == photo and "sandbox" in file.headers["Content-Security-Policy"]
    await client.get("as-user/conversations/chat", 404)
    assert await agent.store.users() == ["adá"]
