"""Reads a request's parameters, and writes replies and refusals as JSON."""

from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, ValidationError

from shirube.errors import ApprovalError, ConfigError, ShirubeError, error_to_dict
from shirube.store.encoding import to_json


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


def reply(data: Any, status: int = 200) -> web.Response:
    return web.json_response(data, status=status, dumps=to_json)


@web.middleware
async def explain_failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return reply({"message": str(refusal)}, refusal.status)
    except web.HTTPClientError as error:
        return reply({"message": error.text}, error.status)
    except ShirubeError as error:
        mistaken = isinstance(error, ConfigError | ApprovalError)
        return reply(error_to_dict(error), 400 if mistaken else 500)
