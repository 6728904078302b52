"""The studio's routes, and the files of its page."""

import base64
import hashlib
import re
import time
from pathlib import Path

from aiohttp import web

from shirube import frontend
from shirube.store import locations
from shirube.store.activity import count_pending
from shirube.store.listing import count_waiting_for_staff
from shirube.studio import (
    approvals,
    background,
    chat,
    conversations,
    evals,
    knowledge,
    runs,
    steps,
    tenants,
    users,
)
from shirube.studio.access import guard
from shirube.studio.context import StudioContext
from shirube.studio.http import explain_failures, reply
from shirube.studio.tenants import context_of

_STATIC = Path(__file__).resolve().with_name("static")
_LAUNCH = web.AppKey("launch", float)
_MOST_BYTES = 1024**2
_ELEMENTS = "elements/index.js"  # Sent with all that it imports from `shirube.frontend`.
# Not `mimetypes`, which on Windows may call a script plain text, and then it will not run.
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".mjs": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}


def create_app(studio: StudioContext, token: str) -> web.Application:
    middlewares = [explain_failures, guard(token), tenants.open_tenant]
    app = web.Application(middlewares=middlewares, client_max_size=_MOST_BYTES)
    app[_LAUNCH] = time.time()
    app[tenants.TENANTS] = tenants.Tenants(studio)
    app.cleanup_ctx.append(app[tenants.TENANTS].lifetime)
    app.cleanup_ctx.append(background.lifetime)
    app.router.add_get("/api/overview", _overview)
    for page in (chat, steps, runs, approvals, users, knowledge, evals, tenants):
        app.add_routes(page.routes)
    conversations.add_routes(app)

    files = {
        path.relative_to(_STATIC).as_posix(): path
        for path in _STATIC.rglob("*")
        if path.suffix in _TYPES
    }
    headers = _safety_headers(files["index.html"].read_text("utf-8"))

    async def send_file(request: web.Request) -> web.Response:
        if not (path := files.get(request.match_info["name"] or "index.html")):
            raise web.HTTPNotFound
        body = frontend.bundle(path).encode() if path == files[_ELEMENTS] else path.read_bytes()
        return web.Response(body=body, headers={"Content-Type": _TYPES[path.suffix]})

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        for name, value in headers.items():
            response.headers.setdefault(name, value)

    app.router.add_get("/{name:(?!api/).*}", send_file, name="file")
    app.on_response_prepare.append(add_headers)
    return app


async def _overview(request: web.Request) -> web.Response:
    studio = context_of(request)
    location = studio.store.location
    return reply(
        {
            "agent": studio.agent and studio.agent.name,
            "store": location and locations.describe(location),
            "pending": await count_pending(studio.store._db),
            "escalated": await count_waiting_for_staff(studio.store._db),
            "launch": request.app[_LAUNCH],  # A page that sees it change starts again.
            "forgetting": [*studio.erasures],
        }
    )


def _safety_headers(page: str) -> dict[str, str]:
    """Nothing loads from elsewhere or is cached, and only sanitised text can become markup."""
    [imports] = re.findall(r'<script type="importmap">(.*?)</script>', page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(imports.encode()).digest()).decode()
    policy = [
        *(f"{kind} 'none'" for kind in ("default-src", "base-uri", "form-action")),
        *(f"{kind}-src 'self'" for kind in ("style", "img", "font", "connect")),
        f"script-src 'self' 'sha256-{digest}'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
        "trusted-types dompurify",
    ]
    return {
        "Content-Security-Policy": "; ".join(policy),
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
        "Cross-Origin-Resource-Policy": "same-origin",
    }
