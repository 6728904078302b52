"""A loopback stand-in for Mem0's API. As there, a user id of `*`, or none, means everyone."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY = "m0-dummy-key-for-tests"


class FakeMem0(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.notes = [], []
        self.canned = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, query, body):
        user = body.get("user_id") or body.get("filters", query).get("user_id", "*")
        theirs = [note for note in self.notes if user in ("*", note["user_id"])]
        match path:
            case "/v1/ping/":
                return {"org_id": "org", "project_id": "project"}
            case "/v3/memories/add/":
                fields = {"user_id": user, "score": 0.5, "created_at": "2026-01-02T03:04:05-08:00"}
                self.notes += [{"memory": m["content"], **fields} for m in body["messages"]]
                return {"event_id": "1", "status": "PENDING"}
            case "/v3/memories/search/":
                hits = [note for note in theirs if body["query"] in note["memory"]]
                return {"results": hits[: body["top_k"]]}
            case "/v3/memories/":
                end = int(query["page"]) * (size := int(query["page_size"]))
                more = f"{self.url}/next" if end < len(theirs) else None
                return {"count": len(theirs), "next": more, "results": theirs[end - size : end]}
            case "/v1/memories/":
                self.notes = [note for note in self.notes if note not in theirs]
                return {"message": "Deleted"}


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.requests.append(
            (self.command, url.path, query, body, self.headers["Authorization"])
        )
        status, text = self.server.canned or (
            200,
            json.dumps(self.server.answer(url.path, query, body)),
        )
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass
