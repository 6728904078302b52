"""The ready pages and their scripts. None holds any data: that comes from the routes."""

import base64
import functools
import gzip
import hashlib
from collections.abc import Awaitable, Callable
from typing import Literal

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from shirube import frontend
from shirube.agent import Agent
from shirube.serve.access import admit
from shirube.serve.problems import Problem
from shirube.serve.settings import Settings

Page = Callable[[Request, Settings], Awaitable[Response]]

_STYLE = """
:root { color-scheme: light dark; background: light-dark(#f3f4f7, #0e0f12); }
body, main { margin: 0; height: 100dvh; }
h1 { position: absolute; width: 1px; height: 1px; margin: 0; overflow: hidden; }
shirube-chat { box-sizing: border-box; height: 100%; width: min(100%, 780px); }
shirube-chat { margin: auto; padding: 24px; }
@media (max-width: 640px), (max-height: 480px) {
  shirube-chat { padding: 0; }
  shirube-chat::part(panel) { border: 0; border-radius: 0; }
}
"""
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HTML = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport"
  content="width=device-width, initial-scale=1, interactive-widget=resizes-content">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<script src="{script}.js" defer></script>
<main>{body}</main>
</html>
"""


async def _chat_page(request: Request, settings: Settings) -> Response:
    escalates = isinstance(settings.agent, Agent) and settings.agent.escalation
    element = f"<shirube-chat{' escalation' if escalates else ''}></shirube-chat>"
    html = _HTML.format(title="Chat", style=_STYLE, script="chat", body=f"<h1>Chat</h1>{element}")
    return HTMLResponse(html, headers=_page_headers("'self'", *settings.allowed_origins))


async def _inbox_page(request: Request, settings: Settings) -> Response:
    """Someone who is refused gets the page all the same, and it asks them to sign in."""
    headers = _page_headers("'none'")
    try:
        caller, _ = await admit(request, settings)
        status = 200 if caller.staff or caller.approver else 403
    except Problem as problem:
        status = problem.status
    except HTTPException as refusal:  # From the app's `auth`. It may redirect, or challenge.
        status = refusal.status_code
        headers.update(refusal.headers or {})
    element = "<shirube-inbox count-in-title></shirube-inbox>"
    html = _HTML.format(title="Inbox", style=_STYLE, script="inbox", body=element)
    return HTMLResponse(html, status, headers)


def _page_headers(*may_frame: str) -> dict[str, str]:
    policy = [
        *(f"{kind} 'none'" for kind in ("default-src", "base-uri", "form-action")),
        *(f"{kind}-src 'self'" for kind in ("script", "connect")),
        "img-src data:",
        f"style-src 'sha256-{_STYLE_HASH}'",
        f"frame-ancestors {' '.join(may_frame)}",
        "require-trusted-types-for 'script'",
        "trusted-types dompurify",
    ]
    return {
        "Content-Security-Policy": "; ".join(policy),
        "Cache-Control": "no-store",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }


async def _script(element: Literal["chat", "inbox"], request: Request, _: Settings) -> Response:
    plain, zipped, tag = _encoded(element)
    headers = {
        "ETag": tag,
        "Cache-Control": "public, max-age=300",
        "Vary": "Accept-Encoding",
        "Cross-Origin-Resource-Policy": "cross-origin",
        "X-Content-Type-Options": "nosniff",
    }
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(zipped, 200, headers | {"Content-Encoding": "gzip"}, "text/javascript")
    return Response(plain, 200, headers, "text/javascript")


@functools.cache
def _encoded(element: Literal["chat", "inbox"]) -> tuple[bytes, bytes, str]:
    plain = frontend.script(element).encode()
    return plain, gzip.compress(plain), f'W/"{hashlib.sha256(plain).hexdigest()[:32]}"'


PAGES: dict[str, Page] = {
    "/chat": _chat_page,
    "/chat.js": functools.partial(_script, "chat"),
    "/inbox": _inbox_page,
    "/inbox.js": functools.partial(_script, "inbox"),
}
