"""What comes in: the shapes of bodies and queries, and reading them within limits."""

import asyncio
import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    StrictBool,
    TypeAdapter,
    ValidationError,
)

from shirube._options import check_id
from shirube.errors import ConfigError
from shirube.messages import Content, Document, Image
from shirube.serve.problems import Problem

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import Message, Receive

M = TypeVar("M", bound=BaseModel)

BODY_SECONDS = 30
_MOST_PARTS = 100
# In JSON text: an escaped backslash, a surrogate pair or, as group 1, half of one.
_SURROGATES = re.compile(rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w))", re.IGNORECASE)
_DATA_URL = re.compile(r"data:([^;,]{0,128})(?:;[^;,]{0,256}){0,8};base64,")
# In JSON text: a file in base64, as any of the protocols carries one. Some encoders escape slashes.
_FILE_DATA = re.compile(
    rb'(?:"data"\s?:\s?"|"value"\s?:\s?"|;base64,)(?=[A-Za-z0-9+/=\\]{1024})'
    rb"(?:[A-Za-z0-9+/=]++|\\[/nr][A-Za-z0-9+/=]*+)*+"
)


def _id(value: str) -> str:
    try:
        check_id("it", value)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return value


def _not_blank(value: str) -> str:
    if value.isspace():
        raise ValueError("it must not be blank")
    return value


Id = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_id)]
_Text = Annotated[str, Field(min_length=1)]
_Words = Annotated[str, Field(min_length=1), AfterValidator(_not_blank)]
_Remark = Annotated[str, Field(max_length=2000)]
_NewMessageId = Annotated[str, Field(max_length=200, pattern="^[^~]"), AfterValidator(_id)]
_MESSAGE_ID = TypeAdapter[str](_NewMessageId)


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


class _PromptBody(_Body):
    prompt: _Text | Annotated[list[str | File], Field(min_length=1, max_length=_MOST_PARTS)]

    def content(self) -> Content:
        if isinstance(self.prompt, str):
            return self.prompt
        return [part if isinstance(part, str) else part.part() for part in self.prompt]


class RunBody(_PromptBody):
    """A prompt, and the conversation that it continues. The user comes from `auth` alone."""

    session_id: Id | None = None


class MessageBody(_PromptBody):
    """A user's message. Give it an `id`, and the same one when you retry: it is stored once.

    For an edit, `replaces` names the message to take back, with all that came after it. Nothing is
    taken back if the new message is refused or blocked.
    """

    id: _NewMessageId | None = None
    replaces: Id | None = None


class EmptyBody(_Body):
    """There is nothing to say."""


class EscalateBody(_Body):
    """Staff see the `reason` in their queue."""

    reason: _Remark = ""


class RewindBody(_Body):
    """The user's message to take back, with all that came after it."""

    message_id: Id


class RenameBody(_Body):
    """A conversation's new title."""

    title: Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_not_blank)]


class RateBody(_Body):
    """The user's opinion of an answer."""

    message_id: Id
    score: Literal[1, -1]
    comment: _Remark | None = None


class RequestBody(_Body):
    """One of the conversation's `pending` requests."""

    request_id: Id


class ResultBody(_Body):
    """What an external tool returned. It is only the user's claim, so it is checked as a prompt."""

    result: JsonValue


class ResolveBody(RequestBody, ResultBody):
    """One of the conversation's `pending` external calls, and its result."""


class TakeOverBody(_Body):
    """With `force`, the conversation is taken even from a colleague."""

    force: StrictBool = False


class ReplyBody(_Body):
    """A message from staff. Give it an `id`, and the same one when you retry."""

    text: _Words
    id: _NewMessageId | None = None


class HandBackBody(_Body):
    """The agent is given the `note`. The user is not."""

    note: _Remark | None = None


class DecisionBody(_Body):
    """When an approver denies a call, the model is given their `reason`."""

    approved: StrictBool
    reason: _Remark | None = None


class EmptyQuery(BaseModel):
    pass


class ListQuery(BaseModel):
    limit: int = Field(100, ge=1, le=1000)


class SessionQuery(ListQuery):
    start: int = Field(0, ge=0, le=2**53)


class ApprovalQuery(ListQuery):
    user_id: Id | None = None
    session_id: Id | None = None
    decider: Literal["staff", "user"] = "staff"


class ConversationsQuery(ListQuery):
    status: Literal["idle", "working", "waiting_for_staff", "with_staff", "escalated"] | None = None


class OwnerQuery(BaseModel):
    user_id: Id | None = Field(None, description="For staff: the user whose conversation it is.")


class TranscriptQuery(OwnerQuery, ListQuery):
    before: Id | None = Field(None, description="The `earlier` of the page that was read last.")


class FollowQuery(OwnerQuery):
    after: str | None = Field(None, description="A cursor. `Last-Event-ID` takes its place.")


class AttachmentQuery(OwnerQuery):
    message_id: Id
    index: int = Field(0, ge=0, lt=_MOST_PARTS)


def prompt_of(parts: Sequence[str | dict[str, str]]) -> Content:
    """The prompt in another protocol's message. Each part is text, or the fields of a `File`."""
    said = [part for part in parts if part]  # A photo with no caption comes with empty text.
    is_text = len(said) == 1 and isinstance(said[0], str)
    with validating():
        return _PromptBody.model_validate({"prompt": said[0] if is_text else said}).content()


def file_in_url(url: str, media_type: str = "") -> dict[str, str]:
    """The fields of the `File` that a `data:` URL holds."""
    if not (found := _DATA_URL.match(url)):
        raise Problem("invalid_request", "A file must be a data: URL in base64. None is fetched.")
    media_type = media_type or found[1]
    type = "image" if media_type.startswith("image/") else "document"
    return {"type": type, "media_type": media_type, "data": url[found.end() :]}


def within_limit(request: "Request", limit: int) -> "Request":
    """`request`, refused as soon as its body is known to pass `limit`, whoever is reading it."""
    too_large = f"The request is over the limit of {limit:,} bytes."
    declared = request.headers.get("content-length", "").lstrip("0")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > limit):
        raise Problem("body_too_large", too_large)
    receive: Receive = request.receive
    size = 0

    async def counting() -> "Message":
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise Problem("body_too_large", too_large)
        return message

    return type(request)(request.scope, counting)


async def body_of(request: "Request", shape: type[M], besides_files: int | None = None) -> M:
    """`besides_files` is a limit on the bytes that are not a file's, which cost more to parse."""
    if _may_omit_body(request, shape):
        return shape()
    # A browser sends this type to another site only after a preflight, so cookies are safe as auth.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise Problem("unsupported_media_type")
    try:
        async with asyncio.timeout(BODY_SECONDS):
            body = await request.body()
    except TimeoutError:
        raise Problem("body_timeout") from None
    if besides_files and len(body) > besides_files:
        files = sum(found.end() - found.start() for found in _FILE_DATA.finditer(body))
        if len(body) - files > besides_files:
            too_large = (
                f"Besides its files, the request is over the limit of {besides_files:,} bytes."
            )
            raise Problem("body_too_large", too_large)
    # JavaScript cuts an emoji in two with ease, and an AG-UI client would send it with every turn.
    body = _SURROGATES.sub(lambda found: rb"\ufffd" if found[1] else found[0], body)
    with validating():
        return shape.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))


def _may_omit_body(request: "Request", shape: type[BaseModel]) -> bool:
    """Not from a browser, which names its origin in each POST, and would need no preflight."""
    headers = request.headers
    return (
        headers.get("content-length", "0") == "0"
        and not any(name in headers for name in ("transfer-encoding", "origin"))
        and not any(field.is_required() for field in shape.model_fields.values())
    )


def query_of(request: "Request", shape: type[M]) -> M:
    with validating():
        return shape.model_validate(dict(request.query_params))


def idempotency_key(request: "Request") -> str | None:
    key = request.headers.get("idempotency-key")
    if key is not None:
        with validating():
            check_id("Idempotency-Key", key)
    return key


def message_id_from_key(request: "Request") -> str | None:
    key = idempotency_key(request)
    with validating():
        return key and _MESSAGE_ID.validate_python(key)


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
