"""A support desk. With OPENAI_API_KEY and ANTHROPIC_API_KEY set: shirube chat desk.py -u ada"""

from shirube import Agent, RunContext, guardrail, tool
from shirube.guardrails import allow, block

ORDERS = {"A-9": {"user": "ada", "email": "ada@example.com", "item": "kettle", "refunded": False}}


@tool(read_only=True)
def find_orders(ctx: RunContext, email: str) -> dict:
    """Find the customer's orders by their email address."""
    return {id: o for id, o in ORDERS.items() if (o["user"], o["email"]) == (ctx.user_id, email)}


@tool(require_approval=True)
def refund(ctx: RunContext, order_id: str) -> str:
    """Refund one of the customer's orders."""
    if order_id not in ORDERS or ORDERS[order_id]["user"] != ctx.user_id:
        raise LookupError("This customer has no such order.")
    ORDERS[order_id]["refunded"] = True
    return f"Refunded {order_id}."


@guardrail(stage="output")
def no_legal_advice(check):
    if any(phrase in check.text.lower() for phrase in ("lawsuit", "should sue")):
        return block("I can't give legal advice.", tripwire=False)
    return allow()


def build(store="desk.db", graph=True, fallback="anthropic:claude-haiku-5-5", **options) -> Agent:
    models = {"model": "gpt-6-luna", "fallback": fallback, **options}
    billing = Agent(
        "billing", "Resolve charges and refunds.", tools=[find_orders, refund], **models
    )
    return Agent(
        name="triage",
        instructions="Help with orders. Pass charges and refunds to billing.",
        tools=[find_orders],
        handoffs=[billing],
        output_guardrails=[no_legal_advice],
        store=store,
        memory=True,
        graph=graph,
        **models,
    )
