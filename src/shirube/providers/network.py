"""The proxy and the certificate authorities for an endpoint, as the environment has them."""

import contextlib
import functools
import ipaddress
import os
import ssl
import sys
import urllib.request

from yarl import URL

from shirube.errors import ConfigError
from shirube.providers.endpoint import Endpoint


def proxy_for(endpoint: Endpoint) -> URL | None:
    """Resolved once: aiohttp's own `trust_env` would visit a thread on every request."""
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(endpoint.url.scheme) or proxies.get("all")
    if (
        not proxy
        or urllib.request.proxy_bypass_environment(endpoint.address, proxies)  # type: ignore[attr-defined]
        or _is_in_a_network(endpoint.url.hostname or "", proxies.get("no", ""))
    ):
        return None
    with contextlib.suppress(ValueError):
        url = URL(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme in ("http", "https") and url.host:
            return url
    raise ConfigError(
        f"The proxy for {endpoint.address} is not an http(s) URL. "
        f"Correct {endpoint.url.scheme.upper()}_PROXY, or add the host to NO_PROXY."
    )


def _is_in_a_network(host: str, no_proxy: str) -> bool:
    """urllib matches names only, but `NO_PROXY` may also list ranges such as `10.0.0.0/8`."""
    for entry in no_proxy.split(","):
        with contextlib.suppress(ValueError):
            network = ipaddress.ip_network(entry.strip().strip("[]"), strict=False)
            if ipaddress.ip_address(host) in network:
                return True
    return False


def tls_for(endpoint: Endpoint) -> ssl.SSLContext | bool:
    """Providers that share a context share connections."""
    if endpoint.url.scheme != "https":
        return True
    return _context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"), sys.platform)


@functools.cache
def _context(file: str | None, folder: str | None, platform: str) -> ssl.SSLContext:
    context: ssl.SSLContext
    if platform in ("darwin", "win32") and not (file or folder):
        import truststore  # A company's authority is in the keychain, which OpenSSL cannot read.

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        context = ssl.create_default_context()  # OpenSSL reads the two variables itself.
    context.set_alpn_protocols(["http/1.1"])
    return context
