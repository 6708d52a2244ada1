"""The secrets that an agent can use and not read, each with its placeholder and its hosts."""

import base64
import contextlib
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from longhaul.runtime.network.rules import Target
from longhaul.runtime.secrets.mask import SECRET_CHARS
from longhaul_contracts.network import HostPattern

Headers = list[tuple[bytes, bytes]]

# A shorter secret, such as a local server's "ollama", is a word that honest text may hold too.
DISTINCT_CHARS = 16

_REMEMBERED = 256
_TLS_PORT = 443
_BASIC = re.compile(rb"basic +(\S+)", re.IGNORECASE)


@dataclass(frozen=True)
class Secret:
    placeholder: str = field(repr=False)
    value: str = field(repr=False)
    # One with no port stands for port 443.
    hosts: Sequence[HostPattern]
    # Whether it may go in clear to a host that is named with its port.
    is_for_plain_http: bool = True
    paths: re.Pattern[str] | None = None

    def is_for(self, target: Target, is_tls: bool) -> bool:
        return any(
            (is_tls or self.is_for_plain_http) if e.port else (is_tls and target.port == _TLS_PORT)
            for e in self.hosts
            if e.matches(*target)
        )


def for_url(placeholder: str, value: str, url: str, paths: re.Pattern[str] | None = None) -> Secret:
    """For that URL's scheme, host and port. Raises `ValueError` if it has no host."""
    hosts = [HostPattern(*Target.of(url))]
    return Secret(placeholder, value, hosts, url.lower().startswith("http:"), paths)


def placeholder_like(value: str, noise: str) -> str:
    """As long as the value, so that it can stand for it in an answer of a stated length."""
    chars = max(len(value.encode(errors="replace")), DISTINCT_CHARS)
    return (noise * chars)[:chars]


class Secrets:
    def __init__(self) -> None:
        self._groups: dict[Hashable, Sequence[Secret]] = {}

    def set(self, key: Hashable, *secrets: Secret) -> None:
        """In place of those that the key had."""
        self._groups.pop(key, None)
        self._groups = dict([*self._groups.items(), (key, secrets)][-_REMEMBERED:])

    def get(self, key: Hashable) -> Secret | None:
        return next(iter(self._groups.get(key, ())), None)

    def of(self, target: Target, is_tls: bool) -> list[Secret]:
        return [e for group in self._groups.values() for e in group if e.is_for(target, is_tls)]

    def value_of(self, placeholder: str) -> str:
        known = (each for group in self._groups.values() for each in group)
        return next((e.value for e in known if e.placeholder == placeholder), placeholder)


def filled_in(
    headers: Iterable[tuple[bytes, bytes]], secrets: Iterable[Secret], path: str
) -> tuple[Headers, dict[bytes, bytes]]:
    """The headers with each value for its placeholder, and what became of what in them."""
    swaps = {
        each.placeholder.encode(): each.value.strip().encode(errors="replace")
        for each in secrets
        if not each.paths or each.paths.fullmatch(path)
    }
    made: dict[bytes, bytes] = {}

    def swapped(text: bytes) -> bytes:
        for placeholder in filter(text.__contains__, swaps):
            made[swaps[placeholder]] = placeholder
            text = text.replace(placeholder, swaps[placeholder])
        return text

    def in_basic(found: re.Match[bytes]) -> bytes:
        with contextlib.suppress(ValueError):
            if (login := swapped(given := base64.b64decode(found[1]))) != given:
                made[encoded := base64.b64encode(login)] = found[1]
                return b"Basic " + encoded
        return found[0]

    return [(name, _BASIC.sub(in_basic, swapped(value))) for name, value in headers], made


class Redactor:
    """Takes secrets out of an answer, which may quote them, above all when it rejects one."""

    def __init__(self, placeholders: Mapping[bytes, bytes], is_success: bool) -> None:
        least = DISTINCT_CHARS if is_success else SECRET_CHARS
        self._placeholders = {
            real: other for real, other in placeholders.items() if len(real) >= least
        }
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for real, other in self._placeholders.items():
            data = data.replace(real, other)
        return data

    def part(self, data: bytes) -> bytes:
        """Only an end that could be the start of a secret waits for the next part."""
        data = self.whole(self._held + data)
        ends = (
            n for real in self._placeholders for n in range(len(real)) if data.endswith(real[:n])
        )
        cut = len(data) - max(ends, default=0)
        self._held = data[cut:]
        return data[:cut]

    def end(self) -> bytes:
        return self._held
