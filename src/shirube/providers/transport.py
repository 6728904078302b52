"""One HTTP attempt at a model call, plain or streamed, in any wire format.

aiohttp's exceptions hold the request's headers. So every failure is raised anew, outside the
`except` that caught it, and has neither `__cause__` nor `__context__`.
"""

import asyncio
import contextlib
import dataclasses
import functools
import hashlib
import io
import os
import ssl
import urllib.request
from collections.abc import AsyncIterator, Awaitable
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from shirube.errors import ConfigError, ModelError, ModelErrorKind
from shirube.providers import failures, pool
from shirube.providers.encoding import dumps, loads
from shirube.providers.endpoint import Endpoint
from shirube.providers.models import server_at, traits_of
from shirube.providers.protocol import ModelReply, ModelRequest
from shirube.providers.sse import EventSplitter
from shirube.providers.wire import Outgoing, Wire, WireModel

MAX_REPLY_BYTES = 32 << 20
MAX_STREAM_BYTES = 128 << 20  # Each token comes in an envelope of some hundred bytes.
_LAST_BYTES_WAIT = 0.25
_LONGEST_MESSAGE = 1000
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_FAILURES = (ModelError, *_BROKEN, *_MISSHAPEN)


class Transport:
    """Calls one model on one server."""

    def __init__(self, endpoint: Endpoint, wire: Wire, vendor: str, model: str) -> None:
        self._wire, self._headers = wire, CIMultiDict(endpoint.headers)
        self._name = f"{model} at {endpoint.url.netloc}"
        self._url, self._stream_url = (_url(endpoint, wire.path(model, s)) for s in (False, True))
        self._proxy = _proxy_for(endpoint)
        self._secrets = sorted(endpoint.secrets, key=len, reverse=True)
        self._tls: ssl.SSLContext | bool = True
        if endpoint.url.scheme == "https":
            self._tls = _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        # Reasoning state is sealed for one account's use of one model through one API.
        account = dumps([endpoint.url.hostname, wire.path(model, False), endpoint.secrets[:1]])
        server = server_at(endpoint.address)
        issuer = f"{model}@{hashlib.sha256(account + dumps(server)).hexdigest()[:12]}"
        self._target = WireModel(traits_of(vendor, model, server), server, issuer)

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the whole reply."""
        sent = self._wire.encode(request, self._target, False)
        response = None
        try:
            response = await self._post(await pool.session(), self._url, sent.body)
            return self._reply(await self._read(response, None), response, sent)
        except _FAILURES as error:
            failure = self._failure(error, request)
        finally:
            if response is not None and not response.closed:  # Or else it is back in the pool.
                response.close()
        raise failure

    async def stream(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        """Yield each piece of text as it comes, and last the whole reply."""
        sent, idle = self._wire.encode(request, self._target, True), request.idle_timeout
        response, spoke = None, False
        outcome: ModelReply | ModelError
        try:
            async with asyncio.timeout(idle):
                response = await self._post(await pool.session(), self._stream_url, sent.body)
            if _is_stream(response):
                _retire_if_doomed(response)
                splitter, events, chunk = EventSplitter(), self._wire.Events(), b"start"
                while chunk and not events.ended:
                    chunk = await _next_chunk(response.content, idle, MAX_STREAM_BYTES)
                    for data in splitter.feed(chunk or b"\n\n"):
                        if text := events.feed(data):
                            spoke = True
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
            outcome = self._failure(error, request)
        finally:
            if response is not None:
                response.close()
        if isinstance(outcome, ModelError):
            raise outcome
        if outcome.text and not spoke and outcome.finish != "refusal":
            yield outcome.text
        yield outcome

    def _post(
        self, session: aiohttp.ClientSession, url: URL, body: bytes
    ) -> Awaitable[aiohttp.ClientResponse]:
        return session.post(
            url,
            data=body if len(body) < 1 << 20 else io.BytesIO(body),  # aiohttp warns otherwise.
            headers=self._headers,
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
            return self._wire.decode(body, sent)
        error = failures.error_in(body)
        if reply := failures.as_reply(error):
            return dataclasses.replace(reply, text=self._shown(reply.text), notes=tuple(sent.notes))
        how = f"answered {response.status}" if response.status >= 300 else "reported an error"
        said = self._shown(str(error.get("message") or (dumps(body).decode() if body else "")))
        notes = "".join(f" ({note})" for note in sent.notes if response.status == 400)
        said = f"{self._name} {how}: {said.rstrip('.') or response.reason}{notes}."
        raise failures.as_error(error, response.status, response.headers, said)

    def _failure(self, error: Exception, request: ModelRequest) -> ModelError:
        if isinstance(error, ModelError):
            error.args = (self._scrubbed(str(error)),)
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
            kind, said = "timeout", f"sent nothing for {request.idle_timeout:g} s"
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
        for secret in self._secrets:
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


def _proxy_for(endpoint: Endpoint) -> URL | None:
    """Resolved once: aiohttp's own `trust_env` would visit a thread on every request."""
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(endpoint.url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass_environment(endpoint.address, proxies):  # type: ignore[attr-defined]
        return None
    with contextlib.suppress(ValueError):
        url = URL(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme in ("http", "https") and url.host:
            return url
    raise ConfigError(
        f"The proxy for {endpoint.address} is not an http(s) URL. "
        f"Correct {endpoint.url.scheme.upper()}_PROXY, or add the host to NO_PROXY."
    )


@functools.cache
def _tls(*settings: str | None) -> ssl.SSLContext:
    """OpenSSL reads the settings itself. Providers that share a context share connections."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context
