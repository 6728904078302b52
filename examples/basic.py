"""An agent that answers through a tool, streams its answer, and remembers its user."""

import asyncio
import os

from shirube import Agent, RunCompleted, TextStreamed, ToolCompleted, ToolStarted

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def get_weather(city: str) -> dict[str, object]:
    """Current weather for a city."""
    return {"city": city, "celsius": 21}


async def main() -> None:
    if os.environ.get("OPENAI_API_KEY"):
        model = "gpt-6-luna"
    else:
        model = f"local:{LOCAL_MODEL}"
        print(f"OPENAI_API_KEY is not set, so this uses a small local model: {LOCAL_MODEL}.")

    agent = Agent(
        name="assistant",
        instructions="Be concise. Use tools when you need facts.",
        model=model,
        tools=[get_weather],
        memory="in-memory",
        temperature=0,
    )

    print("> Weather in Paris?")
    async for event in agent.run_stream("Weather in Paris?", user_id="ada"):
        match event:
            case ToolStarted(name=name, arguments=arguments):
                print(f"  calling {name}({arguments})")
            case ToolCompleted(result=returned):
                print(f"  it returned {returned}")
            case TextStreamed(delta):
                print(delta, end="", flush=True)
            case RunCompleted(result):
                usage = result.usage
                print(f"\nmodel: {result.model}, turns: {result.turns}")
                print(f"usage: {usage.input_tokens} tokens in, {usage.output_tokens} out")

    hits = await agent.memory.search(query="Paris", user_id="ada", limit=1)
    print(f"remembered for next time: {hits[0].text}")


if __name__ == "__main__":
    asyncio.run(main())
