"""Reads the host out of a URL, as a browser would."""

import contextlib
import ipaddress
import re

_URL = re.compile(r"https?:([/\\]*)([^/\\?#]*)(\\?)", re.IGNORECASE)
_PORT = re.compile(r":[0-9]*\Z")
_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_NUMBER = re.compile("[0-9]+|0x[0-9a-f]*")
_BLANKS = "".join(map(chr, range(33)))
_URL_CHARS = 16_384


def host_of(url: str) -> tuple[str, bool]:
    """The host, and whether every client would agree on it."""
    found = _URL.match(re.sub("[\t\r\n]", "", url[:_URL_CHARS].strip(_BLANKS)))
    if not found:
        return "", False
    slashes, authority, backslash = found.groups()
    written = _PORT.sub("", authority.rpartition("@")[2])
    host = canonical(written)
    agreed = slashes == "//" and not backslash and authority.count("@") < 2
    whole = len(url) <= _URL_CHARS or found.end() < len(found.string)
    return host or written.lower(), bool(host) and agreed and whole


def canonical(host: str) -> str | None:
    """None for a spelling that needs decoding, such as `%65xample.com` or `0x7f.1`."""
    if not host.isascii() or "%" in host or len(host) > 254:
        return None
    host = host.lower().removesuffix(".")
    with contextlib.suppress(ValueError):
        if host.startswith("[") and host.endswith("]"):
            address = ipaddress.IPv6Address(host[1:-1])
            return str(address.ipv4_mapped or f"[{address}]")
        if _NUMBER.fullmatch(host.rpartition(".")[2]):
            return str(ipaddress.IPv4Address(host))
        if _NAME.fullmatch(host):
            return host
    return None
