"""A few small calls that show whether a model can do what an agent will ask of it.

A probe is given tools' schemas and never the tools, so nothing here can run one.
"""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from shirube._secrets import REDACTED, strip_secrets
from shirube.errors import ModelError, ShirubeError
from shirube.messages import Message
from shirube.model.cost import UsageTotals
from shirube.model.targets import Target
from shirube.providers import ModelReply, ModelRequest, Schema
from shirube.settings import ModelSettings

if TYPE_CHECKING:
    from shirube.model.output import Output

Status = Literal["passed", "failed", "warning", "skipped"]

_INSTRUCTIONS = "This is a test of the connection. Do exactly as asked, as briefly as you can."
_SAMPLE_TOOL = Schema(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
_MORE_TOKENS = "Raise max_tokens, or lower reasoning_effort."
# For the kinds of error whose message does not already end with advice.
_MENDS: Mapping[str, str] = {
    "connection": "Check the base URL, that the server is up, and HTTPS_PROXY.",
    "timeout": "Check that the server is not overloaded, or allow longer with --timeout.",
    "rate_limit": "Try again in a minute, or raise the account's rate limit.",
    "overloaded": "Try again later, and give the agent a fallback=.",
    "server": "Try again. If it goes on, see the server's log.",
    "bad_response": "Check that the base URL is that of this provider's API.",
    "bad_request": "Remove the setting that it names. If the model has a name of your own, give "
    "the provider like=.",
}
_REFUSED_MENDS: Mapping[str, str] = {
    "stream": "If the server cannot stream, use run() in place of run_stream().",
    "tools": "Simplify the schema that it names, or try ModelSettings(strict=False). A server of "
    "your own may need tool calling switched on.",
    "typed output": "Simplify the output= type, or try ModelSettings(strict=False).",
}


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one probe went. A `warning` is a failure at something that the agent does not use."""

    name: str
    status: Status
    problem: str = ""
    mend: str = ""


class _Unmet(Exception):
    """The model replied, but not as was asked. The arguments are the problem and its mend."""


@dataclass(slots=True, eq=False)
class ModelProbe:
    """Probes one model with one agent's settings, tools and output type.

    Attributes:
        tool_groups: The tools, in groups that are each declared together.
        timeout: Seconds for each probe.
        notes: How the requests were adapted to this model, once `run` has returned.
        totals: What the calls cost.
    """

    target: Target
    model: str
    settings: ModelSettings
    tool_groups: Sequence[Sequence[Schema]]
    output: "Output | None"
    timeout: float
    notes: dict[str, None] = field(default_factory=dict)
    totals: UsageTotals = field(default_factory=UsageTotals)

    async def run(self) -> list[Outcome]:
        """Text goes first: a model that cannot be reached is not worth three more errors."""
        first = await self._try("text", self._text, needed=True)
        rest = (
            ("stream", self._stream, True),
            ("tools", self._tools, bool(self.tool_groups)),
            ("typed output", self._typed_output, self.output is not None),
        )
        if first.status == "failed":
            return [first, *(Outcome(name, "skipped") for name, _, _ in rest)]
        # In turn: on a server with one slot, time spent in its queue would count as a timeout.
        return [first, *[await self._try(name, probe, needed=need) for name, probe, need in rest]]

    async def _try(
        self, name: str, probe: Callable[[], Awaitable[None]], *, needed: bool
    ) -> Outcome:
        try:
            async with asyncio.timeout(self.timeout):
                await probe()
            return Outcome(name, "passed")
        except _Unmet as unmet:
            problem, mend = unmet.args
        except ModelError as error:
            problem, mend = str(error), _MENDS.get(error.kind, "")
            if error.kind == "bad_request":
                mend = _REFUSED_MENDS.get(name, mend)
        except TimeoutError:
            problem, mend = f"No reply came in {self.timeout:g} s.", _MENDS["timeout"]
        except ShirubeError as error:
            problem, mend = str(error), ""
        except Exception as error:
            problem = f"The provider raised {type(error).__name__}: {error}"
            mend = "A provider should raise ModelError when a call fails."
        for secret in getattr(self.target.provider, "secrets", ()):
            problem = problem.replace(secret, REDACTED) if len(secret) > 3 else problem
        return Outcome(name, "failed" if needed else "warning", strip_secrets(problem), mend)

    async def _text(self) -> None:
        _expect_text(await self._ask(self._request("Say OK.")))

    async def _stream(self) -> None:
        if not hasattr(self.target.provider, "stream"):
            return await self._text()  # As a run does.
        items = [item async for item in self.target.provider.stream(self._request("Count to 5."))]
        if not items or isinstance(items[-1], str):
            raise _Unmet("The stream ended without a reply.", "Yield the ModelReply last.")
        return _expect_text(self._count(items[-1]))

    async def _tools(self) -> None:
        for tools in self.tool_groups or [[_SAMPLE_TOOL]]:
            await self._round_trip(tools)

    async def _round_trip(self, tools: Sequence[Schema]) -> None:
        name = min(tools, key=lambda tool: len(tool.parameters.get("required", ()))).name
        prompt = f"Call the tool {name} once, with made-up arguments. Then say OK."
        request = dataclasses.replace(self._request(prompt), tools=tools)
        reply = await self._ask(request)
        if not reply.tool_calls:  # A model may decline, which says nothing of the server.
            forced = dataclasses.replace(request.settings, tool_choice="required")
            reply = await self._ask(dataclasses.replace(request, settings=forced))
        if not reply.tool_calls and reply.finish == "length":
            raise _Unmet("The token limit was reached before any call.", _MORE_TOKENS)
        if not reply.tool_calls:
            raise _Unmet(
                "The model called no tool, even when it was required to.",
                "Use a model that calls tools, and switch that on in a server of your own: "
                "--jinja for llama.cpp, or --enable-auto-tool-choice for vLLM.",
            )
        results = [
            Message("tool", "Done.", call.name, tool_call_id=call.id) for call in reply.tool_calls
        ]
        reply = await self._ask(_continued(request, reply, *results))
        if not reply.tool_calls:
            _expect_text(reply)

    async def _typed_output(self) -> None:
        from shirube.model.output import Output  # It loads pydantic, which is slow to import.

        output = self.output or Output(list[int])
        prompt = "Give the smallest made-up answer that fits the schema. Call no tool."
        tools = self.tool_groups[0] if self.tool_groups else ()
        request = dataclasses.replace(self._request(prompt), tools=tools, output=output.schema)
        for _ in range(2):  # A run, too, lets the model mend its answer.
            reply = await self._ask(request)
            try:
                output.parse(reply.text)
                return
            except ValueError as error:
                problem = str(error)
            said = dataclasses.replace(reply, text=reply.text or "…", tool_calls=(), state=None)
            request = _continued(request, said, Message("user", f"{problem} Answer again."))
            request = dataclasses.replace(request, allow_tools=False)
        _expect_text(reply)
        raise _Unmet(
            f"The answer did not fit the type: {problem}",
            "Use a stronger model, or a simpler output= type.",
        )

    def _request(self, prompt: str) -> ModelRequest:
        settings = dataclasses.replace(self.settings, tool_choice=None)
        return ModelRequest(
            self.model,
            _INSTRUCTIONS,
            [Message("user", prompt)],
            idle_timeout=self.timeout,
            settings=settings,
        )

    async def _ask(self, request: ModelRequest) -> ModelReply:
        return self._count(await self.target.provider.complete(request))

    def _count(self, reply: ModelReply) -> ModelReply:
        self.totals.add(self.target.charge(self.model, reply))
        self.notes.update(dict.fromkeys(reply.notes))
        if reply.finish == "refusal":
            raise _Unmet(f"The model refused: {reply.text}", "Check the account's content filter.")
        return reply


def _continued(request: ModelRequest, reply: ModelReply, *answers: Message) -> ModelRequest:
    """The next request. It carries the reply's signed reasoning back, as a run's would."""
    extra = {"state": reply.state} if reply.state else None
    said = Message("assistant", reply.text, tool_calls=reply.tool_calls, extra=extra)
    return dataclasses.replace(request, messages=[*request.messages, said, *answers])


def _expect_text(reply: ModelReply) -> None:
    if reply.text.strip():
        return
    if reply.finish == "length":
        raise _Unmet("The token limit was reached before any text.", _MORE_TOKENS)
    raise _Unmet("The reply was empty.", "Check that this is a chat model.")
