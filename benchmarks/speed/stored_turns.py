"""One framework's side of `peers.py`: `stored_turns.py NAME URL FILE`.

For each session length on its input, it prints the CPU milliseconds of a turn, in all threads.
Each framework is a function that sets an agent up, and returns `turn(session_id, prompt)`.
"""

import asyncio
import functools
import os
import sys
import time
import uuid

from contenders import INSTRUCTIONS, PROMPT, tools

MODEL, USER = "gpt-4.1-mini", "ada"
SAMPLE_SECONDS = 0.15
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}


def shirube_agent(url, **options):
    from shirube import Agent

    model = {"model": MODEL, "base_url": url, "api_key": "dummy"}
    return Agent("shop", INSTRUCTIONS, tools=tools(5), **model, **options)


async def shirube(url, file):
    agent = shirube_agent(url, store=file)

    async def turn(session_id, prompt):
        return (await agent.run(prompt, user_id=USER, session_id=session_id)).output

    return turn


async def shirube_with_no_store(url, file):
    agent, latest = shirube_agent(url), {}

    async def turn(session_id, prompt):
        result = await agent.run(prompt, user_id=USER, history=latest.get(session_id))
        latest.clear()
        latest[session_id] = result.messages
        return result.output

    return turn


async def agno(url, file):
    from agno.agent import Agent
    from agno.db.sqlite import SqliteDb
    from agno.models.openai import OpenAIChat

    agent = Agent(
        model=OpenAIChat(id=MODEL, base_url=url, api_key="dummy"),
        instructions=INSTRUCTIONS,
        tools=tools(5),
        db=SqliteDb(db_file=file),
        add_history_to_context=True,
        num_history_runs=100,
        telemetry=False,
    )

    async def turn(session_id, prompt):
        return (await agent.arun(prompt, user_id=USER, session_id=session_id)).content

    return turn


async def openai_agents(url, file):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool
    from openai import AsyncOpenAI

    model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key="dummy"))
    declared = [function_tool(each) for each in tools(5)]
    agent = Agent(name="shop", instructions=INSTRUCTIONS, model=model, tools=declared)
    latest = {}

    async def turn(session_id, prompt):
        if session_id not in latest:  # A session keeps its connections from turn to turn.
            while latest:
                latest.popitem()[1].close()
            latest[session_id] = SQLiteSession(session_id, file)
        return (await Runner.run(agent, prompt, session=latest[session_id])).final_output

    return turn


async def langgraph(url, file):
    import aiosqlite
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    model = ChatOpenAI(model=MODEL, base_url=url, api_key="dummy", use_responses_api=False)
    saver = AsyncSqliteSaver(await aiosqlite.connect(file))
    agent = create_agent(model, tools(5), system_prompt=INSTRUCTIONS, checkpointer=saver)

    async def turn(session_id, prompt):
        thread = {"configurable": {"thread_id": session_id}}
        state = await agent.ainvoke({"messages": [("user", prompt)]}, thread)
        return state["messages"][-1].content

    return turn


FRAMEWORKS = {
    each.__name__.replace("_", "-"): each
    for each in (shirube, shirube_with_no_store, agno, openai_agents, langgraph)
}


async def cpu_ms(turn, length):
    start, turns = time.process_time(), 0
    while time.process_time() - start < SAMPLE_SECONDS:
        say = functools.partial(turn, uuid.uuid4().hex)
        for number in range(1, length + 1):
            answer = await say(f"{PROMPT} This is message {number}.")
            assert answer.strip() == "soon", answer
        turns += length
    return (time.process_time() - start) / turns * 1000


async def serve(name, url, file):
    os.environ.update(NO_TELEMETRY)
    figures, sys.stdout = sys.stdout, sys.stderr
    turn = await FRAMEWORKS[name](url, file)
    for line in sys.stdin:
        print(await cpu_ms(turn, int(line)), file=figures, flush=True)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
