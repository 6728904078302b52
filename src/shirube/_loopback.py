"""The one test of whether a host is the local machine."""

import ipaddress


def is_loopback(host: str) -> bool:
    """`host` is a name or an address, with no port and no brackets."""
    return host == "localhost" or is_loopback_address(host)


def is_loopback_address(address: str) -> bool:
    try:
        # A socket that serves both families reports an IPv4 peer with this prefix.
        return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False
