"""How a list names hosts: those that an agent may reach, and those that a credential is for."""

import contextlib
import ipaddress
import re
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field

from longhaul_contracts.model import Model

ANY = "*"

_ENTRY = re.compile(r"(?P<host>\*|(\*\.)?[a-z0-9_.-]+|\[[0-9a-f:.]+\])(:(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NAME_CHARS = 253
_PORTS = range(1, 65536)


def plain_host(text: str) -> str:
    """One spelling for each name or address. Raises `ValueError` for anything else."""
    host = text.lower().removesuffix(".").removeprefix("[").removesuffix("]")
    with contextlib.suppress(ValueError):
        if "%" not in host:
            return str(ipaddress.ip_address(host))
    if len(host) > _NAME_CHARS or not _NAME.fullmatch(host):
        raise ValueError("is not a host's name or address")
    return host


class HostPattern(NamedTuple):
    # A name, `*.` and a name, an address, or `*`.
    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _ENTRY.fullmatch(text.strip().lower())
        if not found or int(found["port"] or 1) not in _PORTS:
            raise ValueError(
                "must be a host with no scheme or path, such as example.com, *.example.com, "
                "example.com:8443, 10.0.0.5 or [fd00::5]"
            )
        star, dot, name = found["host"].rpartition("*.")
        host = ANY if name == ANY else star + dot + plain_host(name)
        return cls(host, int(found["port"]) if found["port"] else None)

    def matches(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        return host.endswith(self.host[1:]) if self.host.startswith(ANY) else host == self.host


def _pattern(text: str) -> str:
    HostPattern.parse(text)
    return text


def _not_any(text: str) -> str:
    if HostPattern.parse(text).host == ANY:
        raise ValueError("cannot be every host, since the agent could send it to its own")
    return text


Host = Annotated[str, Field(max_length=300), AfterValidator(_pattern)]
Hosts = Annotated[list[Host], Field(max_length=256)]
CredentialHosts = Annotated[
    list[Annotated[Host, AfterValidator(_not_any)]], Field(min_length=1, max_length=64)
]


class Network(Model):
    allow: Hosts | None = Field(None, description="Of its pool's hosts, those that it may reach.")
    credentials: dict[str, CredentialHosts] | None = Field(
        None, description="By a credential's name, its only hosts. The agent gets a placeholder."
    )
