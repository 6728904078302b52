"""A server's result as the text, JSON, images and documents that a model can read."""

import base64
from collections.abc import Sequence
from typing import Any

from mcp import types
from pydantic_core import from_json

from shirube._documents import as_utf8
from shirube.errors import ConfigError, McpError, OutcomeUnknownError
from shirube.mcp.credentials import hide
from shirube.messages import Document, Image, Part

# MCP has no word for a call that may or may not have taken effect, so Shirube's server adds one.
OUTCOME_UNKNOWN = "shirube/outcome-unknown"
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def read_result(result: types.CallToolResult, secrets: Sequence[str]) -> Any:
    parts = [hide(_part(block), secrets) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    files = [part for part in parts if not isinstance(part, str)]
    text, structured = "\n".join(texts), hide(result.structured_content, secrets)
    if result.is_error:
        problem = text or str(structured or "The tool failed, and did not say why.")
        if (result.meta or {}).get(OUTCOME_UNKNOWN):
            raise OutcomeUnknownError(problem.removeprefix("Outcome unknown: "))
        raise McpError(problem)

    said: list[Any] = [text] if text else []
    if structured is not None and structured == parsed(text):
        said = [structured]
    elif structured is not None and not _only_wraps(structured, texts, result.content):
        said.append(structured)
    if files:
        return [*said, *files]
    return {"text": text, "data": structured} if len(said) == 2 else next(iter(said), "")


def parsed(text: str) -> Any:
    """The JSON value of `text`, or else `text`."""
    try:
        return from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return text


def _only_wraps(structured: Any, texts: list[str], blocks: Sequence[types.ContentBlock]) -> bool:
    """Servers often repeat their content under one key, which would double the tokens."""
    if not blocks or not isinstance(structured, dict) or len(structured) != 1:
        return False
    [inner] = structured.values()
    whole = "\n".join(texts)
    if texts and inner in (whole, parsed(whole), texts, [parsed(text) for text in texts]):
        return True
    dumped = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in blocks]
    return bool(inner == dumped)


def _part(block: types.ContentBlock) -> Part:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _file(block.data, block.mime_type)
        case types.ResourceLink():
            return f"[{block.name}]({block.uri}) {block.description or ''}".rstrip()
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return _file(block.resource.blob, block.resource.mime_type or "application/octet-stream")


def _file(encoded: str, declared_type: str) -> Part:
    media_type = declared_type.partition(";")[0].strip().lower().replace("/jpg", "/jpeg")
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        data = b""
    if not data:
        return f"[Left out: {media_type} data that is empty or damaged.]"
    if media_type in _IMAGES:
        return Image(data, media_type)
    if media_type == "application/pdf":
        return Document(data)
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        try:
            return as_utf8(Document(data, f"text/plain;{declared_type}")).data.decode("utf-8-sig")
        except ConfigError as error:
            return f"[Left out: {error}]"
    return f"[Left out: {len(data):,} bytes of {media_type}, which the model cannot read.]"
