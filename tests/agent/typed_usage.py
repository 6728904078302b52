"""Read by mypy, never run. An ignore that is not needed fails too."""

from typing import Literal, assert_type

from pydantic import BaseModel

from shirube import Agent, RunContext, RunResult, TextStreamed, run, tool


class Ticket(BaseModel):
    label: str


@tool(read_only=True)
async def look_up(ctx: RunContext[int], order: str) -> str:
    return f"{assert_type(ctx.deps, int)} {order}"


async def main() -> None:
    assert_type(await Agent("a").run("x"), RunResult[None])
    agent = Agent("a", "Classify.", output=Ticket, tools=[look_up])
    assert_type((await agent.run("x")).output_parsed, Ticket)
    assert_type(agent.run_sync("x").output_parsed, Ticket)
    assert_type((await run(agent, "x")).output_parsed, Ticket)
    assert_type((await agent.approve("id")).output_parsed, Ticket)
    assert_type(Agent("a", output=list[Ticket]).run_sync("x").output_parsed, list[Ticket])
    assert_type(Agent("a", output=Ticket | int).run_sync("x").output_parsed, Ticket | int)
    assert_type(Agent("a", output=Literal["y", "n"]), Agent[Literal["y", "n"]])
    assert_type(Agent.create(name="a", output=Ticket), Agent[Ticket])
    assert_type(Agent.builder().name("a").output(Ticket).max_turns(3).build(), Agent[Ticket])
    assert_type(await look_up(RunContext(deps=1), "9"), str)

    Agent("a", max_turn=3)  # type: ignore[call-overload]
    await agent.run("x", user_id=7)  # type: ignore[arg-type]

    async for event in agent.run_stream("x"):
        if event.type == "text.streamed":
            assert_type(event, TextStreamed)
