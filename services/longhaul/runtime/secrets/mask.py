"""Hides a session's secrets in whatever its agent says, prints or saves in its conversation."""

import base64
import hashlib
import hmac
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from longhaul_contracts.model import Model

M = TypeVar("M", bound=Model)

MARK = "***"
# A shorter value is a flag, a count or a common word, and hiding it would garble everything.
SECRET_CHARS = 6

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|HEADERS", re.IGNORECASE)
_COUNT_NAME = re.compile(
    "TOKENS|KEYS|(^|_)(MAX|MIN|LIMIT|COUNT|TTL|TIMEOUT|MS)($|_)", re.IGNORECASE
)
_LINE_CHARS = 16
_REMEMBERED_SECRETS = 256
# Where messages hold an agent's words. A secret may equal one of our ids, codes or statuses.
_FREE_FIELDS = {
    *("text", "output", "input", "message", "description", "label", "objection", "value"),
    *("filename", "prompt", "summary", "diff", "host"),
}
_PLACEHOLDER = re.compile(rb"\*\*\*#[0-9a-f]{24}")
_LOGIN = re.compile(r"(?:\w+://)?+([^/:]*:([^/]+))@")
_WORD = re.compile(rb"[A-Za-z_]+")


def is_secret(name: str, value: str) -> bool:
    """Of a variable. A count, such as CLAUDE_CODE_MAX_OUTPUT_TOKENS, is none."""
    is_count = value.strip().isdecimal() and _COUNT_NAME.search(name)
    return bool(_SECRET_NAME.search(name)) and not is_count


class Mask:
    def __init__(self) -> None:
        # Rises with each new secret.
        self.version = 0
        self._secrets: dict[str, set[str]] = {}
        self._forms: list[str] = []
        self._encoded: list[bytes] = []
        self._owners: dict[bytes, str] = {}
        self._keys: dict[tuple[str, str], bytes] = {}

    def add(self, *secrets: str) -> None:
        known = set(self._secrets)
        for secret in secrets:
            if len(secret := secret.strip()) >= SECRET_CHARS:
                self._secrets[secret] = self._secrets.pop(secret, set()) or set(_forms(secret))
        if self._secrets.keys() != known:
            self._secrets = dict(list(self._secrets.items())[-_REMEMBERED_SECRETS:])
            self._forms = sorted(set().union(*self._secrets.values()), key=len, reverse=True)
            self._owners = {
                form.encode(errors="replace"): secret
                for secret, forms in self._secrets.items()
                for form in forms
            }
            self._encoded = [each.encode(errors="replace") for each in self._forms]
            self.version += 1

    def add_variables(self, env: Mapping[str, str]) -> None:
        self.add(*(value for name, value in env.items() if is_secret(name, value)))
        for name, value in env.items():
            if name.upper().endswith(("_PROXY", "_URL")) and (login := _LOGIN.match(value)):
                # With its user too, as a Basic header has it, and since it may be short.
                self.add(*login.groups(), *map(unquote, login.groups()))

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MARK)
        return text

    def data(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case dict():
                return {self.data(key): self.data(item) for key, item in value.items()}
            case list():
                return [self.data(item) for item in value]
        return value

    def message(self, message: M) -> M:
        def masked(name: str, value: Any) -> Any:
            if isinstance(value, Model):
                return self.message(value)
            if isinstance(value, list) and name not in _FREE_FIELDS:
                return [masked(name, each) for each in value]
            return self.data(value) if name in _FREE_FIELDS else value

        return message.model_copy(update={name: masked(name, value) for name, value in message})

    def finds(self, data: bytes) -> bool:
        return any(form in data for form in self._encoded)

    def placeholders(self, data: bytes, salt: str) -> bytes:
        """For a conversation file, whose JSON keys and tags stay even if a secret is that word."""
        for form in (each for each in self._encoded if each in data):
            placeholder = self._placeholder(form, salt)
            if _WORD.fullmatch(form):
                outside_tags = rb'(?<!"type":")(?<!"role":")%b(?![\w-]*":)' % form
                data = re.sub(outside_tags, placeholder, data)
            else:
                data = data.replace(form, placeholder)
        return data

    def filled_in(self, data: bytes, salt: str) -> bytes:
        """Undoes `placeholders`. A secret that the session no longer has stays masked."""
        if not _PLACEHOLDER.search(data):
            return data
        forms = {self._placeholder(each, salt): each for each in self._encoded}
        return _PLACEHOLDER.sub(lambda found: forms.get(found[0], MARK.encode()), data)

    def _placeholder(self, form: bytes, salt: str) -> bytes:
        """Only who has the secret can make it, and each guess at the secret costs a slow hash."""
        secret = self._owners[form]
        if (key := self._keys.get((secret, salt))) is None:
            key = self._keys[secret, salt] = hashlib.scrypt(
                secret.encode(errors="replace"), salt=salt.encode(), n=2**14, r=8, p=1
            )
        return f"{MARK}#{hmac.digest(key, form, 'sha256').hex()[:24]}".encode()

    def so_far(self, text: str) -> tuple[str, str]:
        """For a stream: what can be shown, and the end that may be the start of a secret."""
        text = self.text(text)
        cut = len(text)
        for form in self._forms:
            at = max(0, len(text) - len(form) + 1)
            while (at := text.find(form[0], at, cut)) >= 0 and not form.startswith(text[at:]):
                at += 1
            cut = at if at >= 0 else cut
        return text[:cut], text[cut:]


def _forms(secret: str) -> Iterator[str]:
    """How programs commonly print a value, each also as a JSON string would hold it."""
    data = secret.encode(errors="replace")
    lines = (line.strip() for line in secret.splitlines())
    printed = {secret, quote(data, safe=""), json.dumps(secret)[1:-1], _in_json(secret)}
    printed |= {line for line in lines if len(line) >= _LINE_CHARS}
    for shift in range(3):
        # In base64 it reads differently at each of three offsets, and its edges blend in.
        whole = data[shift:]
        encoded = base64.b64encode(whole[: len(whole) // 3 * 3]).decode()
        if len(encoded) >= 2 * SECRET_CHARS:
            printed.add(encoded)
    for form in printed:
        yield form
        yield _in_json(form)


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
