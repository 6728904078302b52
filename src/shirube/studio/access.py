"""Who may ask: the studio's own page, at a loopback name, with this launch's token.

The token travels in a header and never in a cookie, which a browser would send to every port.
"""

import hmac
import re

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from shirube._network import is_loopback
from shirube.studio.http import Refusal

# Any port will do, so that a forwarded one works. A name rebound to loopback is refused.
_HOST = re.compile(r"(?:\[([0-9a-f:]+)\]|([a-z0-9.]+))(?::\d{1,5})?")


def guard(token: str) -> Middleware:
    expected = f"Bearer {token}".encode()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        named = _HOST.fullmatch(host.lower())
        if not (named and is_loopback(named[1] or named[2])):
            raise Refusal(403, "The studio answers only at 127.0.0.1 and localhost.")
        if request.headers.get("Origin") not in (None, f"http://{host}"):
            raise Refusal(403, "The studio answers only its own page.")
        # The page's own files hold no data, and a browser cannot add a header to their requests.
        if request.match_info.route.name != "file":
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, expected):
                raise Refusal(401, "Open the address that the studio printed, with its token.")
        return await handler(request)

    return check
