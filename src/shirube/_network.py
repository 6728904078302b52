"""What every server needs: a listening socket, and a test of whether a host is loopback."""

import ipaddress
import socket


def is_loopback(host: str) -> bool:
    """`host` is a name or an address, with no port and no brackets."""
    return host == "localhost" or is_loopback_address(host)


def is_loopback_address(address: str) -> bool:
    try:
        # A socket that serves both families reports an IPv4 peer with this prefix.
        return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def open_listener(host: str, port: int) -> socket.socket:
    """Raises `OSError` if the address cannot be had."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    # asyncio does not set this on a socket made here, and each answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
