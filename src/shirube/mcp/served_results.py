"""What came of a call, as an MCP client sees it.

A client has no vault, so it never gets a placeholder: it gets what an agent's user would be shown.
"""

import base64
from urllib.parse import quote

from mcp import types

from shirube.guardrails.runner import GuardrailRunner
from shirube.mcp.remote_results import OUTCOME_UNKNOWN, parsed
from shirube.messages import Document, Image, is_text_file
from shirube.providers.encoding import dumps, loads
from shirube.runtime.gate import Outcome


def refusal(message: str, *, in_doubt: bool = False) -> types.CallToolResult:
    result = types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)
    if in_doubt:
        result.meta = {OUTCOME_UNKNOWN: True}
    return result


def result_for(outcome: Outcome, guard: GuardrailRunner) -> types.CallToolResult:
    parts = [outcome.content] if isinstance(outcome.content, str) else outcome.content
    masked = _sendable("\n".join(part for part in parts if isinstance(part, str)))
    text = guard.show(masked, in_json=isinstance(parsed(masked), dict | list))
    value = parsed(text)
    if outcome.status != "ok":
        message = value.get("error", text) if isinstance(value, dict) else text
        return refusal(message, in_doubt=outcome.status == "unknown")
    files = [_block(part, guard) for part in parts if not isinstance(part, str)]
    result = types.CallToolResult(
        content=files if files and not text else [types.TextContent(text=text), *files]
    )
    if isinstance(value, dict):
        result.structured_content = value
    return result


def _sendable(text: str) -> str:
    """Half a surrogate pair, as in a file name that is not UTF-8, would spoil the whole answer."""
    return str(loads(dumps(text)))


def _block(part: Image | Document, guard: GuardrailRunner) -> types.ContentBlock:
    name, kind = part.name if isinstance(part, Document) else "image", part.media_type
    name = guard.show(_sendable(name))
    if part.url:
        return types.ResourceLink(name=name, uri=part.url, mime_type=kind)
    uri = f"attachment:///{quote(name)}"
    if is_text_file(part):
        text = guard.show(part.data.decode())
        return types.EmbeddedResource(
            resource=types.TextResourceContents(uri=uri, mime_type=kind, text=text)
        )
    data = base64.b64encode(part.data).decode()
    if kind.startswith("image/"):
        return types.ImageContent(data=data, mime_type=kind)
    if kind.startswith("audio/"):
        return types.AudioContent(data=data, mime_type=kind)
    return types.EmbeddedResource(
        resource=types.BlobResourceContents(uri=uri, mime_type=kind, blob=data)
    )
