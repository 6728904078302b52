"""Fits a request's settings to a model. Whatever is changed or left out gets a note."""

from shirube.providers.encoding import Json
from shirube.providers.models import EFFORTS, Traits
from shirube.providers.protocol import ModelRequest
from shirube.providers.wire import WireModel


def fit_effort(request: ModelRequest, traits: Traits, notes: list[str]) -> str | None:
    """The nearest reasoning effort that the model takes."""
    wanted = request.reasoning_effort
    if wanted is None or wanted in traits.efforts:
        return wanted
    if not traits.efforts or wanted not in EFFORTS:
        notes.append(f"reasoning_effort left out: {request.model} is not known to take {wanted!r}")
        return None
    # Of two that are equally near, the higher: `minimal` still asks for some reasoning.
    rank = EFFORTS.index(wanted)
    nearest = min(reversed(traits.efforts), key=lambda effort: abs(EFFORTS.index(effort) - rank))
    notes.append(f"reasoning_effort {wanted!r} sent as {nearest!r}, the nearest for this model")
    return nearest


def fit_sampling(
    request: ModelRequest, traits: Traits, effort: str | None, notes: list[str]
) -> Json:
    """`temperature` and `top_p`, if the model takes them at this effort."""
    if request.temperature is None and request.settings.top_p is None:
        return {}
    given = {"temperature": request.temperature, "top_p": request.settings.top_p}
    given = {name: value for name, value in given.items() if value is not None}
    optional = "none" in traits.efforts
    unreasoning = optional and (effort == "none" or (effort is None and not traits.reasons))
    if traits.temperature or unreasoning:
        return given
    why = "needs reasoning_effort 'none' for it" if optional else "is not known to take one"
    notes += [f"{name} left out: {request.model} {why}" for name in given]
    return {}


def fit_tokens(
    request: ModelRequest, traits: Traits, notes: list[str], least: int = 1
) -> int | None:
    """The nearest token limit that the model takes."""
    if request.max_tokens is None:
        return None
    limit = max(least, min(request.max_tokens, traits.most_tokens or request.max_tokens))
    if limit != request.max_tokens:
        notes.append(f"max_tokens {request.max_tokens} sent as {limit}, the nearest for this model")
    return limit


def fit_stop(request: ModelRequest, most: int | None, notes: list[str]) -> list[str]:
    """The stop sequences, or the first `most` of them."""
    given = list(request.settings.stop or ())
    if most is not None and len(given) > most:
        what = f"cut to its first {most}" if most else "left out"
        notes.append(f"stop {what}: {request.model} takes {'no more' if most else 'none'}")
    return given[:most]


def fit_tool_choice(request: ModelRequest, notes: list[str]) -> str | None:
    """`none`, `required` or the name of a declared tool. `None` leaves the choice to the model."""
    choice = request.settings.tool_choice
    if not request.allow_tools or choice == "none":
        return "none" if request.tools else None
    if choice in (None, "auto"):
        return None
    if not any(choice in ("required", tool.name) for tool in request.tools):
        notes.append(f"tool_choice {choice!r} left out: no such tool is offered")
        return None
    return choice


def demand_call(request: ModelRequest, choice: str, notes: list[str]) -> str:
    """A forced `tool_choice` in words, for a model that refuses the setting."""
    notes.append(f"tool_choice {choice!r} asked for in words: {request.model} cannot be forced")
    tool = "one of the tools" if choice == "required" else f"the tool {choice}"
    return f"<system>\nBegin by calling {tool}.\n</system>"


def openai_cache_options(
    request: ModelRequest, target: WireModel, notes: list[str], *, long: bool
) -> Json:
    """The fields for `cache_ttl` on either of OpenAI's APIs. `long`: whether it has the 12h one."""
    ttl, server = request.settings.cache_ttl, target.server
    if ttl is None:
        return {}
    if target.traits.breakpoints != "openai" or not server.cache_breakpoints:
        if ttl:
            leave_out(request, notes, "cache_ttl")
        return {}
    if ttl == 0:
        # With only explicit breakpoints, and none of those, nothing is written. A gateway may
        # not know the field.
        return {"prompt_cache_options": {"mode": "explicit"}} if server.openai else {}
    longest, name = (43_200, "12h") if long and server.long_cache else (1800, "30m")
    if float(ttl) > longest:
        notes.append(f"cache_ttl sent as {name}, the longest for {request.model} through this API")
    return {"prompt_cache_options": {"ttl": "12h"}} if min(float(ttl), longest) > 1800 else {}


def leave_out(request: ModelRequest, notes: list[str], *names: str) -> None:
    """Note those of the named settings that were given, for an API that has none of them."""
    for name in names:
        if getattr(request.settings, name) not in (None, ()):
            notes.append(f"{name} left out: {request.model} takes none through this API")
