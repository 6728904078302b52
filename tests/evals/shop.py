"""A shop's agent whose model follows orders: the prompt `refund {"order_id": "9"}` is that call."""

import json

from shirube import Agent, ToolCall, tool
from shirube.testing import ScriptedProvider

PRICE = {"input": 1000, "output": 0}  # A scripted call costs a cent.


def obey(request):
    last = request.messages[-1]
    if last.role == "tool":
        return f"Result: {last.text}"
    name, _, arguments = last.text.partition(" ")
    if any(each.name == name for each in request.tools):
        return ToolCall("", name, arguments or "{}")
    return f"You said: {last.text}"


def order(name, **arguments):
    return f"{name} {json.dumps(arguments)}"


def model(replies=obey, priced=False):
    provider = ScriptedProvider(replies)
    if priced:
        provider.price = PRICE
    return provider


class Shop:
    """`ran` lists the tools whose own code was run."""

    def __init__(self, **refund_options):
        self.ran = []

        @tool(read_only=True)
        async def find(order_id: str) -> dict:
            self.ran.append(("find", order_id))
            return {"order_id": order_id, "email": "owner@gmail.com", "phone": "+44 7700 900123"}

        @tool(**refund_options)
        async def refund(order_id: str, amount: float = 0, email: str | None = None) -> str:
            self.ran.append(("refund", order_id))
            if order_id == "lost":
                raise ValueError("There is no such order.")
            return "Refunded."

        self.find, self.refund = find, refund

    def agent(self, name="shop", instructions="Be concise.", **options):
        options = {"provider": model(), "tools": [self.find, self.refund], **options}
        return Agent(name, instructions, retry={"base_delay": 0}, **options)
