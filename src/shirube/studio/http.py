"""Reads a request's parameters, and writes replies and refusals as JSON."""

from typing import Any, TypeVar
from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, ValidationError

from shirube.conversations import ConversationLimitError
from shirube.errors import ApprovalError, ConfigError, RunConflictError, ShirubeError, error_to_dict
from shirube.serve.problems import Problem
from shirube.store.encoding import to_json

_CODES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 413: "body_too_large"}
_MISTAKES = (ConfigError, ApprovalError, RunConflictError, ConversationLimitError)


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


P = TypeVar("P", bound=Parameters)


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


async def read(request: web.Request, shape: type[P]) -> P:
    """The query of a GET, or the JSON body of a POST."""
    try:
        if request.method == "POST":
            return shape.model_validate_json(await request.read())
        return shape.model_validate(dict(request.query))
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(map(str, first["loc"])) or "The request"
        raise Refusal(400, f"{name}: {first['msg']}.") from None


def header_text(request: web.Request, name: str) -> str | None:
    """A header can hold only ASCII, so the page percent-encodes names."""
    return unquote(request.headers.get(name, "")) or None


def reply(data: Any, status: int = 200) -> web.Response:
    return web.json_response(data, status=status, dumps=to_json)


@web.middleware
async def explain_failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return _failure(refusal.status, _CODES.get(refusal.status, "invalid_request"), str(refusal))
    except web.HTTPClientError as error:
        return _failure(error.status, _CODES.get(error.status, "invalid_request"), error.text or "")
    except Problem as problem:
        return _failure(problem.status, problem.code, str(problem))
    except ShirubeError as error:
        mistaken = isinstance(error, _MISTAKES)
        return _failure(400 if mistaken else 500, **error_to_dict(error))


def _failure(status: int, code: str, message: str) -> web.Response:
    """The studio's pages read `message`. The chat and the inbox read `error`, as from `serve`."""
    failure = {"code": code, "message": message}
    return reply({**failure, "error": {**failure, "retryable": status >= 500}}, status)
