"""AG-UI's external tools, confirmations, citations and call ids, through its real client."""

import contextlib
import json

import pytest

from shirube import ToolCall, tool
from shirube.testing import call
from tests.serve.clients import help_centre, node_client
from tests.serve.desk import Desk
from tests.serve.shop import Shop, calling, serving, signed, until
from tests.serve.test_agui import EVENT, answer, checked, post


@contextlib.asynccontextmanager
async def real_client(app):
    async with (
        serving(app) as http,
        node_client("chat.mjs", "@ag-ui/client", f"{http.base_url}/ag-ui") as exchange,
    ):

        async def turn(say=None, ends="RUN_FINISHED", **fields):
            state = await exchange(say=say, headers=signed("ada"), **fields)
            assert state["error"] is None and state["events"][-1]["type"] == ends, state
            assert not any(EVENT.validate_python(event).model_extra for event in state["events"])
            return state

        yield turn, http


def calls(state):
    """Each call's arguments, and the results that the client has filed under it."""
    messages = state["messages"]
    return [
        (
            json.loads(made["function"]["arguments"]),
            [each["content"] for each in messages if each.get("toolCallId") == made["id"]],
        )
        for message in messages
        for made in message.get("toolCalls", ())
    ]


def awaited(state):
    return state["events"][-1]["outcome"].get("pendingToolCallIds", [])


def reusing(name, **arguments):
    return ToolCall("call_0", name, json.dumps(arguments))


@tool(external=True)
def weather(city: str) -> str:
    """Ask the page."""


@pytest.mark.parametrize("tool_details", [True, False])
async def test_the_client_answers_an_external_tool(tool_details):
    desk = Desk()
    async with real_client(desk.app(tool_details=tool_details)) as (turn, _):
        [id] = awaited(await turn("call read_cart"))
        assert awaited(await turn("call read_cart")) == [id]
        state = await turn(results={id: "Two items."})
        assert state["messages"][-1]["content"] == "Heard: Two items." and not awaited(state)
        state = await turn("Thanks")
    assert calls(state)[0] == ({"order": "A-9"}, ["Two items."])
    assert state["messages"][-1]["content"] == "Heard: Thanks"


async def test_a_result_that_a_guardrail_stops_is_not_tried_again():
    desk = Desk(security={"max_input_chars": 20})
    async with real_client(desk.app()) as (turn, _):
        [id] = awaited(await turn("call read_cart"))
        await turn(results={id: "Too long. " * 3}, ends="RUN_ERROR")
        state = await turn("Thanks")
    assert [each["content"] for each in state["messages"][-2:]] == ["Thanks", "Heard: Thanks"]
    assert "Too long" not in str(desk.model.requests[-1].messages)


async def test_ids_that_a_model_reuses_stay_apart():
    script = [reusing("weather", city="Rome"), reusing("weather", city="Oslo"), "Asked."]
    script += ["One.", "Two.", reusing("refund", order="9"), reusing("ship", order="8"), "Waiting."]
    shop = Shop([*script, "Done."], tools=[weather])
    shop.go.set()
    async with real_client(shop.app()) as (turn, http):
        rome, oslo = awaited(await turn("Rome and Oslo?"))
        await turn(results={oslo: "Snow."})
        await turn(results={rome: "Sun."})
        [interrupt] = (await turn("Refund 9, and ship 8"))["interrupts"]
        decision = {"json": {"approved": True}, "headers": signed("maria")}
        await http.post(f"/approvals/{interrupt['id']}", **decision)
        state = await turn(resume=answer(interrupt))
    assert rome == "call_0" and calls(state) == [
        ({"city": "Rome"}, ["Sun."]),
        ({"city": "Oslo"}, ["Snow."]),
        ({"order": "9"}, ["Refunded 9."]),
        ({"order": "8"}, ["Shipped."]),
    ]
    made, result = shop.provider.requests[3].messages[-2:]
    assert "Oslo" in made.tool_calls[0].arguments and "Snow." in result.text


async def test_the_user_confirms_and_then_staff_approve():
    closed = []

    @tool(confirm=True, require_approval=True)
    def close(account: str) -> str:
        """Close an account."""
        closed.append(account)
        return "Closed."

    shop = Shop([call("close", account="7"), "Confirm?", "Asked staff.", "Done."], tools=[close])
    async with real_client(shop.app()) as (turn, http):
        [mine] = (await turn("Close it"))["interrupts"]
        assert mine["metadata"]["canDecide"] and mine["metadata"]["kind"] == "confirmation"
        assert (await post(http, "maria", None, answer(mine, approved=True))).status_code == 404
        assert (await turn(resume=answer(mine)))["interrupts"] == [mine]
        [theirs] = (await turn(resume=answer(mine, approved=True)))["interrupts"]
        assert not (theirs["metadata"]["canDecide"] or closed)
        checked(await post(http, "maria", None, answer(theirs, approved=True)))
        state = await turn(resume=answer(theirs))
    assert calls(state) == [({"account": "7"}, ["Closed."])] and closed == ["7"]


async def test_only_its_own_user_resolves_a_call_and_only_an_external_one():
    desk = Desk()
    async with calling(desk.app()) as client:
        for name, user in [("cancel_order", "ada"), ("refund", "ada"), ("read_cart", "maria")]:
            events = checked(await post(client, say=f"call {name}"))
            [id] = [event["toolCallId"] for event in events if event["type"] == "TOOL_CALL_END"]
            result = {"id": "t", "role": "tool", "toolCallId": id, "content": "Done."}
            body = {"threadId": "chat", "runId": "r", "messages": [result]}
            assert (await client.post("/ag-ui", json=body, headers=signed(user))).status_code == 422
    assert len(await desk.agent.store.approvals.pending(decider=None)) == 3


async def test_citations_name_their_message(tmp_path):
    shop = Shop(["30 days [1]."], knowledge=help_centre(tmp_path))
    async with calling(shop.app()) as client:
        events = checked(await post(client, say="How long do returns take?"))
    [cited] = [event["value"] for event in events if event.get("name") == "citations"]
    [start] = [event for event in events if event["type"] == "TEXT_MESSAGE_START"]
    assert cited["messageId"] == start["messageId"]
    assert cited["citations"][0]["passage"]["url"] == "https://shop.example/returns.md"


async def test_a_hang_up_cancels_the_run_but_a_tool_that_writes_finishes():
    shop = Shop([call("ship", order="9"), "Never said."])
    message = {"id": "m", "role": "user", "content": "Ship it"}
    request = {"json": {"threadId": "chat", "runId": "r", "messages": [message]}}
    app = shop.app()
    async with serving(app) as client:
        async with client.stream("POST", "/ag-ui", **request, headers=signed("ada")):
            await until(lambda: shop.shipped)
        await until(lambda: any(task.cancelling() for task in app._traffic._tasks))
        shop.go.set()
    assert (await shop.agent.store.sessions.read("ada", "chat"))[-1].text == "Shipped."
    assert len(shop.provider.requests) == 1 and not shop.stopped
