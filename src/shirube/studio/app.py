"""The studio's routes, and the files of its page."""

import base64
import hashlib
import re
from pathlib import Path

from aiohttp import web

from shirube.store import locations
from shirube.store.activity import count_pending
from shirube.studio import approvals, chat, runs, users
from shirube.studio.access import guard
from shirube.studio.context import SUBJECT, StudioContext
from shirube.studio.http import explain_failures, reply

_STATIC = Path(__file__).with_name("static")
_MOST_BYTES = 1024**2
# Not `mimetypes`, which on Windows may call a script plain text, and then it will not run.
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".mjs": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}


def create_app(subject: StudioContext, token: str) -> web.Application:
    app = web.Application(middlewares=[explain_failures, guard(token)], client_max_size=_MOST_BYTES)
    app[SUBJECT] = subject
    app.cleanup_ctx.append(chat.decisions_under_way)
    app.router.add_get("/api/overview", _overview)
    for page in (chat, runs, approvals, users):
        app.add_routes(page.routes)

    files = {
        path.relative_to(_STATIC).as_posix(): path
        for path in _STATIC.rglob("*")
        if path.suffix in _TYPES
    }
    headers = _safety_headers(files["index.html"].read_text("utf-8"))

    async def send_file(request: web.Request) -> web.Response:
        if not (path := files.get(request.match_info["name"] or "index.html")):
            raise web.HTTPNotFound
        return web.Response(body=path.read_bytes(), headers={"Content-Type": _TYPES[path.suffix]})

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(headers)

    app.router.add_get("/{name:(?!api/).*}", send_file, name="file")
    app.on_response_prepare.append(add_headers)
    return app


async def _overview(request: web.Request) -> web.Response:
    subject = request.app[SUBJECT]
    location = subject.store.location
    return reply(
        {
            "agent": subject.agent and subject.agent.name,
            "store": location and locations.describe(location),
            "pending": await count_pending(subject.store._db),
        }
    )


def _safety_headers(page: str) -> dict[str, str]:
    """Nothing loads from elsewhere, no text can become markup, and nothing is cached."""
    [imports] = re.findall(r'<script type="importmap">(.*?)</script>', page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(imports.encode()).digest()).decode()
    policy = [
        *(f"{kind} 'none'" for kind in ("default-src", "base-uri", "form-action")),
        *(f"{kind}-src 'self'" for kind in ("style", "img", "font", "connect")),
        f"script-src 'self' 'sha256-{digest}'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
        "trusted-types 'none'",
    ]
    return {
        "Content-Security-Policy": "; ".join(policy),
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
        "Cross-Origin-Resource-Policy": "same-origin",
    }
