"""One HTTP attempt at a model call, plain or streamed, in any wire format.

aiohttp's exceptions hold the request's headers. So every failure is raised anew, outside the
`except` that caught it, and has neither `__cause__` nor `__context__`.
"""

import asyncio
import contextlib
import dataclasses
import hashlib
import importlib
import io
from collections import deque
from collections.abc import AsyncIterator, Awaitable
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from shirube.errors import ModelError, ModelErrorKind
from shirube.providers import failures, network, pool
from shirube.providers.encoding import dumps, loads
from shirube.providers.endpoint import Deployment, Endpoint, credentials_in
from shirube.providers.models import server_at, traits_of
from shirube.providers.protocol import ModelReply, ModelRequest
from shirube.providers.sse import EventSplitter
from shirube.providers.wire import Outgoing, Wire, WireModel

MAX_REPLY_BYTES = 32 << 20
MAX_STREAM_BYTES = 128 << 20  # Each token comes in an envelope of some hundred bytes.
_LAST_BYTES_WAIT = 0.25
_LONGEST_MESSAGE = 1000
_TOKENS_KEPT = 64
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_FAILURES = (ModelError, *_BROKEN, *_MISSHAPEN)


class Transport:
    """Calls one model on one server."""

    def __init__(self, deployment: Deployment, model: str) -> None:
        endpoint = deployment.endpoint
        wire: Wire = importlib.import_module(f"shirube.providers.{deployment.wire}")
        paths = deployment.paths or (wire.path(model, False), wire.path(model, True))
        self._deployment, self._wire = deployment, wire
        self._headers, self._signer = CIMultiDict(endpoint.headers), endpoint.signer
        self._name = f"{model} at {endpoint.url.netloc}"
        self._url, self._stream_url = (_url(endpoint, path) for path in paths)
        self._proxy, self._tls = network.proxy_for(endpoint), network.tls_for(endpoint)
        self._secrets = endpoint.secrets
        self._tokens: deque[str] = deque(maxlen=_TOKENS_KEPT)  # The signer's latest, to scrub.
        self._refused = False
        # Reasoning state is sealed for one account's use of one model through one API.
        account = dumps([endpoint.url.hostname, paths[0], endpoint.secrets[:1]])
        server = server_at(deployment.quirks_of or endpoint.address)
        if "api-version=2" in endpoint.url.query:  # Azure's dated APIs are older than breakpoints.
            server = server._replace(cache_breakpoints=False)
        # The first release hashed these of a server's quirks, and stored reasoning names it so.
        first = [
            server.openai,
            not endpoint.address.endswith(".openai.azure.com:443"),
            *server[1:8],
        ]
        issuer, first_issuer = (
            f"{model}@{hashlib.sha256(account + dumps(each)).hexdigest()[:12]}"
            for each in (server, first)
        )
        traits = traits_of(deployment.family, deployment.known_as, server)
        if not deployment.schemas:
            traits = traits._replace(schemas=False)
        self._target = WireModel(traits, server, issuer, first_issuer)

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the whole reply."""
        sent = self.encode(request, False)
        response, was_refused = None, self._refused
        try:
            headers = await self._signed(self._url, sent.body)
            response = await self._post(await pool.session(), self._url, headers, sent.body)
            return self._reply(await self._read(response, None), response, sent)
        except _FAILURES as error:
            failure = self._failure(error, request.idle_timeout, was_refused)
        finally:
            if response is not None and not response.closed:  # Or else it is back in the pool.
                response.close()
        raise failure

    async def stream(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        """Yield each piece of text as it comes, and last the whole reply."""
        sent = self.encode(request, True)
        # A model may think, or read a long prompt, in silence. Once it speaks it keeps on.
        idle = request.thinking_timeout or request.idle_timeout
        response, spoke, was_refused = None, False, self._refused
        outcome: ModelReply | ModelError
        try:
            session, headers = await pool.session(), await self._signed(self._stream_url, sent.body)
            async with asyncio.timeout(idle):
                response = await self._post(session, self._stream_url, headers, sent.body)
            if _is_stream(response):
                _retire_if_doomed(response)
                splitter = (self._deployment.splitter or EventSplitter)()
                events, chunk = self._wire.Events(sent), b"start"
                while chunk and not events.ended:
                    chunk = await _next_chunk(response.content, idle, MAX_STREAM_BYTES)
                    for data in splitter.feed(chunk or b"\n\n"):
                        if text := events.feed(data):
                            spoke, idle = True, request.idle_timeout
                            yield text
                        elif events.ended:
                            break
                if (body := events.body()) is None:
                    raise aiohttp.ClientPayloadError("the stream stopped before the reply's end")
                await _finish(response)
            else:
                body = await self._read(response, idle)
            outcome = self._reply(body, response, sent)
        except _FAILURES as error:
            outcome = self._failure(error, idle, was_refused)
        finally:
            if response is not None:
                response.close()
        if isinstance(outcome, ModelError):
            raise outcome
        if outcome.text and not spoke and outcome.finish != "refusal":
            yield outcome.text
        yield outcome

    def encode(self, request: ModelRequest, stream: bool) -> Outgoing:
        """The request, as this server takes it."""
        sent = self._wire.encode(request, self._target, stream)
        if adapt := self._deployment.adapt:
            adapt(body := loads(sent.body))
            sent.body = dumps(body)
        return sent

    async def _signed(self, url: URL, body: bytes) -> CIMultiDict[str]:
        if self._signer is None:
            return self._headers
        added = await self._signer.headers(str(url), body)
        for token in credentials_in(added):
            if token in self._tokens:
                self._tokens.remove(token)
            self._tokens.append(token)
        return CIMultiDict({**self._headers, **added})

    def _post(
        self, session: aiohttp.ClientSession, url: URL, headers: CIMultiDict[str], body: bytes
    ) -> Awaitable[aiohttp.ClientResponse]:
        return session.post(
            url,
            data=body if len(body) < 1 << 20 else io.BytesIO(body),  # aiohttp warns otherwise.
            headers=headers,
            allow_redirects=False,
            proxy=self._proxy,
            ssl=self._tls,
        )

    async def _read(self, response: aiohttp.ClientResponse, idle: float | None) -> Any:
        content, chunks = response.content, []
        while not content.at_eof():
            chunks.append(await _next_chunk(content, idle, MAX_REPLY_BYTES))
        raw = b"".join(chunks)
        try:
            return loads(raw)
        except ValueError:
            text = raw.decode(errors="replace")
            if response.status >= 300:
                return text
            raise ValueError(f"it is not JSON, so check the base URL: {text!r}") from None

    def _reply(self, body: Any, response: aiohttp.ClientResponse, sent: Outgoing) -> ModelReply:
        if response.status < 300 and isinstance(body, dict) and not body.get("error"):
            self._refused = False
            return self._wire.decode(body, sent)
        error = failures.error_in(body)
        if reply := failures.as_reply(error):
            return dataclasses.replace(reply, text=self._shown(reply.text), notes=tuple(sent.notes))
        how = f"answered {response.status}" if response.status >= 300 else "reported an error"
        said = self._shown(str(error.get("message") or (dumps(body).decode() if body else "")))
        notes = "".join(f" ({note})" for note in sent.notes if response.status == 400)
        said = f"{self._name} {how}: {said.rstrip('.') or response.reason}{notes}."
        advice = self._deployment.advice
        raise failures.as_error(error, response.status, response.headers, said, advice)

    def _failure(self, error: Exception, idle: float, was_refused: bool) -> ModelError:
        if isinstance(error, ModelError):
            error.args = (self._scrubbed(str(error)),)
            # A token can be revoked before its time, so a new one is worth one more attempt.
            # Gemini says so with a 400. A 403 is about permissions, which a new token shares.
            if self._signer and error.kind == "auth" and error.status in (400, 401):
                self._signer.forget()
                self._refused, error.retryable = True, not was_refused
            return error
        kind: ModelErrorKind = "connection"
        detail, retryable = self._shown(str(error)) or type(error).__name__, True
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            said = f"is not trusted: {detail}. To trust a private authority, set SSL_CERT_FILE"
            retryable = False
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            said = f"could not be reached: the proxy answered {error.status}"
            retryable = error.status >= 500
        elif isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            said = f"could not be reached: {detail}"
        elif isinstance(error, TimeoutError):
            kind, said = "timeout", f"sent nothing for {idle:g} s"
        elif isinstance(error, _BROKEN):
            said = f"broke the connection: {detail}"
        else:
            what = f"it has no {detail}" if isinstance(error, KeyError) else detail
            kind, said = "bad_response", f"sent a reply that cannot be used: {what}"
        return ModelError(f"{self._name} {said}.", kind=kind, retryable=retryable)

    def _shown(self, text: str) -> str:
        # Cutting first could leave the start of a key.
        return " ".join(self._scrubbed(text)[:_LONGEST_MESSAGE].split())

    def _scrubbed(self, text: str) -> str:
        for secret in sorted((*self._secrets, *self._tokens), key=len, reverse=True):
            if len(secret) > 3:  # Anything shorter is a stand-in, and a part of ordinary words.
                text = text.replace(secret, "[redacted]")
        return text


def _is_stream(response: aiohttp.ClientResponse) -> bool:
    kind = response.headers.get("Content-Type", "")
    return response.status < 300 and "json" not in kind and "html" not in kind


def _retire_if_doomed(response: aiohttp.ClientResponse) -> None:
    """llama.cpp offers keep-alive, but hangs up after a stream, just as the next call is sent."""
    protocol = response.connection.protocol if response.connection else None
    if protocol is not None and response.headers.get("Server") == "llama.cpp":
        protocol.force_close()


async def _next_chunk(content: aiohttp.StreamReader, idle: float | None, most: int) -> bytes:
    """The next bytes, or none at the end. The timer runs only while we wait for the server."""
    chunk = content.read_nowait()
    if not chunk and not content.at_eof():
        loop = asyncio.get_running_loop()
        timer = loop.call_later(idle, _fall_silent, content, content.total_bytes) if idle else None
        try:
            chunk = await content.readany()
        finally:
            if timer:
                timer.cancel()
    if chunk and content.total_bytes > most:
        raise ValueError(f"it is larger than {most >> 20} MB")
    return chunk


def _fall_silent(content: aiohttp.StreamReader, received: int) -> None:
    # On a stalled loop, bytes and the timer can fall due together.
    if content.total_bytes == received and not content.is_eof():
        content.set_exception(TimeoutError())


async def _finish(response: aiohttp.ClientResponse) -> None:
    """Wait a moment for the end of the body, without which the connection cannot be reused."""
    if not response.content.is_eof() and not response.content.exception():
        with contextlib.suppress(*_BROKEN):
            async with asyncio.timeout(_LAST_BYTES_WAIT):
                await response.content.wait_eof()


def _url(endpoint: Endpoint, path: str) -> URL:
    path, _, query = path.partition("?")
    base = endpoint.url
    query = "&".join(filter(None, (base.query, query)))
    return URL(base._replace(path=base.path + path, query=query).geturl())
