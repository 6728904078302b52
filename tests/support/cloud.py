"""Bedrock, Vertex AI and Azure on loopback: their paths and framing, in front of the fake vendor.

`cloud.seen` holds each request as it arrived, and `cloud.vendor` scripts the replies.
"""

import base64
import hashlib
import hmac
import http.client
import json
import re
import struct
import threading
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from tests.support.vendor import KEY, FakeVendor

_PLACE = r"(?:/projects/[^/]+/locations/[^/]+)?"
_INVOKE = r"/model/([^/]+)/invoke(-with-response-stream)?"
_RAW_PREDICT = rf"/v1{_PLACE}/publishers/anthropic/models/([^/]+):(?:raw|streamRaw)Predict"
_GEMINI = rf"/v1beta1{_PLACE}/(?:publishers/google/models|endpoints)/(.+)"
_SAME_BODY = (
    r"(?:/anthropic|/openai)?/v1(/messages|/responses|/chat/completions)"
    rf"|/v1{_PLACE}/(?:publishers/openai/v1|endpoints/openapi)(/responses|/chat/completions)"
)


@dataclass
class Seen:
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


class FakeCloud:
    """`deployments` maps a name of the user's own to the model behind it."""

    def __init__(self):
        self.vendor = FakeVendor()
        self.reset()
        cloud = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                raw = self.rfile.read(int(self.headers["content-length"]))
                seen = Seen(self.path, {k.lower(): v for k, v in self.headers.items()}, raw)
                cloud.seen.append(seen)
                status, kind, body = cloud._answer(seen)
                self.send_response(status)
                self.send_header("content-type", kind)
                self.send_header("content-length", len(body))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
        self.vendor.close()

    def reset(self):
        self.seen, self.deployments = [], {}
        self.vendor.reset()

    def _answer(self, seen):
        body, framed = seen.body, False
        if found := re.fullmatch(f"{_INVOKE}|{_RAW_PREDICT}", seen.path):
            if "model" in body or not body.pop("anthropic_version", None):
                return 400, "application/json", b'{"message":"Malformed input request"}'
            body.pop("anthropic_beta", None)
            path, framed = "/v1/messages", bool(found[2])
            body |= {"model": unquote(found[1] or found[3])} | ({"stream": True} if framed else {})
        elif found := re.fullmatch(_GEMINI, seen.path):
            path = f"/v1beta/models/{found[1]}"
        elif found := re.fullmatch(_SAME_BODY, seen.path.partition("?")[0]):
            path = f"/v1{found[1] or found[2]}"
        else:
            return 404, "application/json", b'{"message":"No such route"}'
        if "model" in body:
            name = self.deployments.get(body["model"], body["model"])
            body["model"] = re.sub(r".*(anthropic|openai)\.", "", name)

        connection = http.client.HTTPConnection(self.vendor.url.removeprefix("http://"))
        headers = {"authorization": f"Bearer {KEY}", "anthropic-version": "2026-10-21"}
        connection.request("POST", path, json.dumps(body), headers)
        response = connection.getresponse()
        kind, reply = response.headers["content-type"], response.read()
        connection.close()
        if framed and kind == "text/event-stream":
            kind = "application/vnd.amazon.eventstream"
            reply = b"".join(map(chunk_frame, re.findall(rb"^data: (.*)", reply, re.MULTILINE)))
        return response.status, kind, reply


def frame(headers, payload):
    """One message of an AWS event stream."""
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in {":content-type": "application/json", **headers}.items()
    )
    payload = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))


def chunk_frame(event):
    payload = {"bytes": base64.b64encode(event).decode(), "p": "abcdefgh"}
    return frame({":event-type": "chunk", ":message-type": "event"}, payload)


def signature_of(seen, secret, method="POST"):
    """Signature Version 4, worked out from the request as it arrived, with no AWS library."""
    claim = re.search(r"Credential=\w+/(\S+), SignedHeaders=(\S+),", seen.headers["authorization"])
    scope, signed = claim.groups()
    path, _, query = seen.path.partition("?")
    headers = "".join(f"{name}:{seen.headers[name]}\n" for name in signed.split(";"))
    digest = hashlib.sha256(seen.raw).hexdigest()
    canonical = "\n".join([method, quote(path), query, headers, signed, digest])
    hashed = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for step in scope.split("/"):
        key = hmac.digest(key, step.encode(), "sha256")
    text = "\n".join(["AWS4-HMAC-SHA256", seen.headers["x-amz-date"], scope, hashed])
    return hmac.digest(key, text.encode(), "sha256").hex()
