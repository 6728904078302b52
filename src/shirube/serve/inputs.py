"""What comes in: the shapes of bodies and queries, and reading them within limits."""

import asyncio
import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, ValidationError
from starlette.requests import Request
from starlette.types import Message, Receive

from shirube._options import check_id
from shirube.errors import ConfigError
from shirube.messages import Content, Document, Image
from shirube.serve.problems import Problem

M = TypeVar("M", bound=BaseModel)

BODY_SECONDS = 30
_MOST_PARTS = 100
# In JSON text: an escaped backslash, a surrogate pair or, as group 1, half of one.
_SURROGATES = re.compile(rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w))", re.IGNORECASE)


def _id(value: str) -> str:
    try:
        check_id("it", value)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return value


Id = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_id)]
_Text = Annotated[str, Field(min_length=1)]


class _Body(BaseModel):
    # So that a `user_id` in a body is refused, and nobody believes that it had an effect.
    model_config = ConfigDict(extra="forbid")


class File(_Body):
    """An image or a document. It cannot be a URL: nothing is fetched on a caller's word."""

    type: Literal["image", "document"]
    media_type: str = Field(
        pattern=r"^[A-Za-z0-9.+-]+/[A-Za-z0-9.+-]+(; ?charset=[\w-]+)?$", max_length=128
    )
    data: str = Field(min_length=1, description="The bytes, in base64.")

    def part(self) -> Image | Document:
        try:
            data = base64.b64decode("".join(self.data.split()), validate=True)
        except ValueError:
            raise Problem("invalid_request", "A file's data is not base64.") from None
        if self.type == "image":
            return Image(data, self.media_type)
        name = "document.pdf" if self.media_type == "application/pdf" else "document"
        return Document(data, self.media_type, name=name)


class RunBody(_Body):
    """A prompt, and the conversation that it continues. The user comes from `auth` alone."""

    prompt: _Text | Annotated[list[str | File], Field(min_length=1, max_length=_MOST_PARTS)]
    session_id: Id | None = None

    def content(self) -> Content:
        if isinstance(self.prompt, str):
            return self.prompt
        return [part if isinstance(part, str) else part.part() for part in self.prompt]


class DecisionBody(_Body):
    """When an approver denies a call, the model is given their `reason`."""

    approved: StrictBool
    reason: Annotated[str, Field(max_length=2000)] | None = None


class ListQuery(BaseModel):
    limit: int = Field(100, ge=1, le=1000)


class SessionQuery(ListQuery):
    start: int = Field(0, ge=0, le=2**53)


class ApprovalQuery(ListQuery):
    user_id: Id | None = None
    session_id: Id | None = None


def within_limit(request: Request, limit: int) -> Request:
    """`request`, refused as soon as its body is known to pass `limit`, whoever is reading it."""
    too_large = f"The request is over the limit of {limit:,} bytes."
    declared = request.headers.get("content-length", "").lstrip("0")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > limit):
        raise Problem("body_too_large", too_large)
    receive: Receive = request.receive
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise Problem("body_too_large", too_large)
        return message

    return Request(request.scope, counting)


async def body_of(request: Request, shape: type[M]) -> M:
    # A browser sends this type to another site only after a preflight, so cookies are safe as auth.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise Problem("unsupported_media_type")
    try:
        async with asyncio.timeout(BODY_SECONDS):
            body = await request.body()
    except TimeoutError:
        raise Problem("body_timeout") from None
    # JavaScript cuts an emoji in two with ease, and an AG-UI client would send it with every turn.
    body = _SURROGATES.sub(lambda found: rb"\ufffd" if found[1] else found[0], body)
    with validating():
        return shape.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))


def query_of(request: Request, shape: type[M]) -> M:
    with validating():
        return shape.model_validate(dict(request.query_params))


def idempotency_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    if key is not None:
        with validating():
            check_id("Idempotency-Key", key)
    return key


@contextmanager
def validating() -> Iterator[None]:
    """Blame the request for what fails in this block. It is told where, and never quoted."""
    try:
        yield
    except ConfigError as error:
        raise Problem("invalid_request", str(error)) from None
    except ValidationError as error:
        faults = error.errors(include_url=False, include_context=False, include_input=False)[:3]
        places = [".".join(map(str, fault["loc"]))[:100] or "body" for fault in faults]
        said = (f"{at}: {fault['msg'][:200]}" for at, fault in zip(places, faults, strict=True))
        raise Problem("invalid_request", "; ".join(said)) from None
