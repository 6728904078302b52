"""The desk for the public. Set VISITOR_SECRET and STAFF_TOKEN, and run: uvicorn app:app"""

import hmac
import os
from pathlib import Path

from starlette.responses import FileResponse

from agent import agent
from shirube.serve import Identity, create_app, visitors

VISITOR_SECRET, STAFF_TOKEN = os.environ["VISITOR_SECRET"], os.environ["STAFF_TOKEN"]


def staff(request):
    """One shared token. Put your own sign-in here, so that each decision has a person's name."""
    given = request.headers.get("authorization", "").removeprefix("Bearer ")
    if STAFF_TOKEN and hmac.compare_digest(given.encode(), STAFF_TOKEN.encode()):
        return Identity("staff", staff=True, approver=True, name="Support team")
    return None


app = create_app(agent, auth=visitors(VISITOR_SECRET, otherwise=staff))
app.add_route("/", lambda request: FileResponse(Path(__file__).with_name("index.html")))
