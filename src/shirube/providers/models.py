"""What each model and each server accepts, as data. To support a new one, add a row."""

import functools
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

CATALOGS: Mapping[str, Mapping[str, str]] = {
    "openai": {
        "classifier": "gpt-6-luna",
        "simple": "gpt-6-luna",
        "moderate": "gpt-6.1-terra",
        "complex": "gpt-6.2-sol",
        "reasoning": "gpt-6.2-sol",
    },
    "anthropic": {
        "classifier": "claude-haiku-5-5",
        "simple": "claude-haiku-5-5",
        "moderate": "claude-sonnet-5-5",
        "complex": "claude-opus-5-5",
        "reasoning": "claude-opus-5-5",
    },
    "google": {
        "classifier": "gemini-3.5-flash-lite",
        "simple": "gemini-3.5-flash-lite",
        "moderate": "gemini-3.8-flash",
        "complex": "gemini-4-hydrogen",
        "reasoning": "gemini-4-hydrogen",
    },
}

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Traits(NamedTuple):
    """What a model accepts. The defaults make the safest request.

    Attributes:
        efforts: The reasoning efforts that it takes.
        reasons: Whether it reasons when no effort is given.
        temperature: Whether it takes one. A model with the effort `none` also does at that effort.
        schemas: Whether the vendor can hold its output to a schema.
        openai: Whether it is one of OpenAI's, whichever server it is reached through.
        chat_tools_reason: False if Chat Completions refuses tools while it reasons.
        caches_instructions: False if Responses' `instructions` field is never cached.
        most_tokens: The highest token limit that it takes, if that is known.
        claude: Whether it is one of Anthropic's, whichever server it is reached through.
        breakpoints: Whose form of cache breakpoint it takes, if it caches only up to one.
        stop: Whether it takes stop sequences.
        forced_tools: Whether it can be made to call a tool.
        reads_defs: False if a tool's `$defs` are not shown to it.
        alternates: Whether its chat template may insist that user and assistant take turns.
        reasons_untagged: Whether its template opens the reasoning, so a reply only closes it.
    """

    efforts: tuple[str, ...] = ()
    reasons: bool = False
    temperature: bool = False
    schemas: bool = False
    openai: bool = False
    chat_tools_reason: bool = True
    caches_instructions: bool = True
    most_tokens: int | None = None
    claude: bool = False
    breakpoints: Literal["openai", "anthropic"] | None = None
    stop: bool = True
    forced_tools: bool = True
    reads_defs: bool = True
    alternates: bool = False
    reasons_untagged: bool = False


_USUAL = ("low", "medium", "high")
_GPT = Traits(schemas=True, openai=True)
_GPT_5 = _GPT._replace(efforts=_USUAL, reasons=True, stop=False)
_GPT_5_4 = _GPT_5._replace(efforts=(*_USUAL, "xhigh"), chat_tools_reason=False)
_GPT_6 = _GPT_5_4._replace(breakpoints="openai")
_OPTIONAL = ("none", *_USUAL, "xhigh")
_ANY_CLAUDE = Traits(claude=True, forced_tools=False)
_CLAUDE = Traits(schemas=True, most_tokens=64_000, claude=True)
_CLAUDE_5 = _CLAUDE._replace(efforts=(*_USUAL, "xhigh", "max"), most_tokens=128_000)
_OPEN_MODEL = Traits(temperature=True, schemas=True, alternates=True)
_GEMINI = Traits(efforts=_USUAL, temperature=True, schemas=True)

# For each vendor's API, the first pattern that matches the start of the model's name.
MODELS: Mapping[str, tuple[tuple[str, Traits], ...]] = {
    "openai": (
        (r"gpt-(5\.6|6-luna|6-sol|6\.1-terra)", _GPT_6._replace(efforts=_OPTIONAL)),
        (r"gpt-6\.[23]-", _GPT_6._replace(caches_instructions=False)),
        (r"gpt-6(\.1)?-", _GPT_6),
        (r"gpt-5[.\d]*-(pro|chat|codex)", _GPT),
        (r"gpt-5\.5", _GPT_5._replace(efforts=_OPTIONAL)),
        (r"gpt-5\.4", _GPT_5_4._replace(efforts=_OPTIONAL, reasons=False)),
        (r"gpt-5\.[12]", _GPT._replace(efforts=("none", *_USUAL), stop=False)),
        (r"gpt-5(-|$)", _GPT_5._replace(efforts=("minimal", *_USUAL))),
        (r"o[134](-|$)", _GPT_5),
        (r"gpt-4(o|\.1)", _GPT._replace(temperature=True)),
        (r"gpt-(4|3\.5)(-|$)", Traits(temperature=True, openai=True)),
        (r"gpt-oss", _OPEN_MODEL._replace(efforts=_USUAL, reads_defs=False)),
        (r"gpt-\d|o\d", Traits(openai=True, stop=False)),
        (r"claude-(haiku-[45]|(sonnet|opus)-4|(sonnet|opus|fable)-5$)", Traits(claude=True)),
        (r"claude-", _ANY_CLAUDE),
        (r"deepseek-r1|qwq|qwen.*thinking", _OPEN_MODEL._replace(reasons_untagged=True)),
    ),
    "anthropic": (
        (r"claude-(sonnet|opus|fable)-5-\d(?!\d)", _CLAUDE_5._replace(forced_tools=False)),
        (r"claude-(haiku|sonnet|opus|fable)-5|claude-opus-4-[78]", _CLAUDE_5),
        (r"claude-(sonnet|opus)-4-6", _CLAUDE._replace(efforts=(*_USUAL, "max"))),
        (r"claude-(haiku|sonnet|opus)-4-5", _CLAUDE),
        (r"claude-", _ANY_CLAUDE),
    ),
    "google": (
        (r"gemini-3(\.[0-6])?-flash", _GEMINI._replace(efforts=("minimal", *_USUAL))),
        (r"gemini-3(\.[0-6])?-pro", _GEMINI._replace(efforts=("low", "high"))),
        (r"gemini-[34][.-]|gemini-helium", _GEMINI),
        (r"gemini-[12]\.|gemma-", Traits(temperature=True)),
    ),
}


class Server(NamedTuple):
    """How a server departs from the format that it speaks. The defaults suit an unknown one.

    Attributes:
        openai: Whether all its models are OpenAI's.
        token_limit: Chat's field for the limit, if the model does not decide that.
        call_id: The pattern of a call's id on Chat.
        json_schema: False if it has only `json_object`.
        files: Whether Chat takes PDFs.
        stream_options: False if it refuses that field.
        reasoning_content: Whether each turn with calls must have that field.
        signed_calls: Whether each turn with calls must have Gemini's signature.
        forced_tools: False if it refuses a forced `tool_choice`.
        seed: Chat's field for the seed.
        most_tools: How many tools Chat takes, if the model does not decide that.
        cache_breakpoints: False if it refuses OpenAI's fields for the prompt cache.
        long_cache: False if it keeps OpenAI's prompt cache for 30 minutes only.
        reports_cost: Whether `usage.cost` is what it charged, in dollars.
    """

    openai: bool = False
    token_limit: str | None = None
    call_id: str = r"[\w.:-]{1,40}"
    json_schema: bool = True
    files: bool = True
    stream_options: bool = True
    reasoning_content: bool = False
    signed_calls: bool = False
    forced_tools: bool = True
    seed: str = "seed"
    most_tools: int | None = None
    cache_breakpoints: bool = True
    long_cache: bool = True
    reports_cost: bool = False


_OLLAMA = Server(token_limit="max_tokens", files=False)

# The first pattern that matches the whole of `host:port`.
SERVERS: tuple[tuple[str, Server], ...] = (
    (r"(.+\.)?api\.openai\.com:443", Server(openai=True)),
    (
        r".+\.(openai|cognitiveservices|services\.ai)\.azure\.com:443",
        Server(openai=True, files=False, long_cache=False),
    ),
    (r"openrouter\.ai:443", Server(token_limit="max_tokens", reports_cost=True)),
    (
        r"api\.deepseek\.com:443",
        Server(
            token_limit="max_tokens",
            json_schema=False,
            files=False,
            reasoning_content=True,
            forced_tools=False,
        ),
    ),
    (r"api\.groq\.com:443", Server(json_schema=False, files=False, most_tools=128)),
    (
        r"api\.mistral\.ai:443",
        Server(call_id=r"[A-Za-z0-9]{9}", stream_options=False, seed="random_seed"),
    ),
    (r"generativelanguage\.googleapis\.com:443", Server(signed_calls=True)),
    (r"ollama\.com:443|.+:11434", _OLLAMA),
)


@functools.lru_cache(maxsize=256)
def server_at(address: str) -> Server:
    """The quirks of the server at `host:port`."""
    return next((row for pattern, row in SERVERS if re.fullmatch(pattern, address)), Server())


@functools.lru_cache(maxsize=1024)
def traits_of(vendor: str, model: str, server: Server) -> Traits:
    """What `model` accepts. A gateway's `vendor/` and a fine-tune's `ft:` are ignored."""
    name = model.lower().rpartition("/")[2].removeprefix("ft:")
    for pattern, traits in MODELS[vendor]:
        if re.match(pattern, name):
            # Gateways that name Claude so, such as OpenRouter, pass its breakpoints on.
            passed_on = vendor == "openai" and "anthropic/claude" in model.lower()
            return traits._replace(breakpoints="anthropic") if passed_on else traits
    if vendor == "openai" and not server.openai:
        return _OPEN_MODEL
    return Traits(openai=server.openai)
