"""Read by mypy, never run. An ignore that is not needed fails too."""

from enum import Enum, StrEnum
from typing import Final, Literal, assert_type

from shirube import Message
from shirube.decisions import (
    ProgressEvent,
    SimpleAgentQueryOptions,
    SimpleAgentResult,
    SimpleAgentRunner,
    SimpleClaudeRunner,
    SimpleProviderRunner,
    ToolUse,
    decide,
)

YesNo = Literal["yes", "no"]
YES_NO: Final = ("yes", "no")


class Team(Enum):
    BILLING = 1
    SUPPORT = 2


class Level(StrEnum):
    HIGH = "high"


class Mine(SimpleAgentRunner[YesNo]):
    async def execute_agent(self, prompt: str, options: SimpleAgentQueryOptions) -> list[Message]:
        return []

    def extract_response(self, messages: list[Message]) -> str:
        return ""


def watch(event: ProgressEvent) -> None:
    if event.type == "tool-use":
        assert_type(event, ToolUse)


async def main(labels: list[str]) -> None:
    assert_type(await decide("?", labels), str)
    assert_type(await decide("?", ["yes", "no"], model="m", temperature=0), str)
    assert_type(await decide("?", YesNo), YesNo)
    assert_type(await decide("?", Literal["a", "b"]), Literal["a", "b"])
    assert_type(await decide("?", Team), Team)
    assert_type(await decide("?", Level), Level)
    assert_type(await decide("?", [Team.BILLING]), Team)

    assert_type(await SimpleClaudeRunner(YesNo).query("?"), SimpleAgentResult[YesNo])
    assert_type((await SimpleClaudeRunner(Team, on_progress=watch).query("?")).response, Team)
    assert_type((await SimpleClaudeRunner[YesNo](YES_NO).query("?")).response, YesNo)
    assert_type((await SimpleProviderRunner(YesNo).query("?")).response, YesNo)
    assert_type((await SimpleProviderRunner(Team).query("?")).response, Team)
    assert_type((await SimpleProviderRunner(labels).query("?")).response, str)
    assert_type((await Mine(YesNo).query("?")).response, YesNo)

    if await decide("?", YesNo) == "maybe":  # type: ignore[comparison-overlap]
        pass
    SimpleClaudeRunner[YesNo](["yes", "maybe"])  # type: ignore[list-item]
    SimpleClaudeRunner(YesNo, temperature=0)  # type: ignore[call-overload]
    SimpleProviderRunner(YesNo, max_turns="3")  # type: ignore[call-overload]
