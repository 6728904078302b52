"""A shop's support desk. Try it with: shirube dev agent.py --page index.html"""

import os
import sys
from collections import defaultdict
from pathlib import Path

from shirube import Agent, RunContext, tool
from shirube.middleware import Limit, Summarize
from shirube.testing import KeywordProvider

# In place of your database: every customer has these two orders, until the process ends.
ORDERS = defaultdict(lambda: {"A-9": "kettle, $49, delivered", "B-4": "teapot, $32, on its way"})


@tool(read_only=True)
def find_orders(ctx: RunContext) -> dict[str, str]:
    """Show or list the customer's orders, and where each is."""
    return ORDERS[ctx.user_id]


@tool(confirm=True, require_approval=True)  # The customer confirms, and then staff approve.
def refund(ctx: RunContext, order_id: str) -> str:
    """Refund one of the customer's orders."""
    orders, order_id = ORDERS[ctx.user_id], order_id.upper()
    if orders.get(order_id, "refunded") == "refunded":
        raise LookupError(f"There is no order {order_id} left to refund.")
    orders[order_id] = "refunded"
    return f"Order {order_id} is refunded."


stand_in = None if os.environ.get("OPENAI_API_KEY") else KeywordProvider()
if stand_in:
    print("OPENAI_API_KEY is not set, so keyword matching stands in for a model.", file=sys.stderr)

agent = Agent(
    name="support",
    instructions="You answer the customers of a tea shop. Be brief and kind.",
    model=None if stand_in else "gpt-6-luna",
    provider=stand_in,
    tools=[find_orders, refund],
    knowledge=Path(__file__).with_name("help"),  # Answers cite these articles.
    store="desk.db",  # Or a postgresql:// URL.
    memory=True,
    escalation=True,
    middleware=[Summarize(), Limit(usd=0.5, per="user"), Limit(usd=20, per="store")],  # A day.
)
