"""Control authority: the signed token that a bootstrap needs where the operator names an issuer."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import ECKey
from pydantic import Field, model_validator

from longhaul import settings
from longhaul_contracts import limits, parsing, subjects
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.frames import Bootstrap
from longhaul_contracts.model import Count, Id, Model, Number
from longhaul_contracts.subjects import SessionKey

_ALGORITHM = "ES256"
_KID = re.compile(r"[\w.-]{1,128}", re.ASCII)
_KEY_FIELDS = {"kty": "EC", "crv": "P-256", "alg": _ALGORITHM, "use": "sig", "key_ops": ["verify"]}
_UUID = r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
# joserfc lets the built-in errors through for JSON of the wrong shape.
_MALFORMED = (JoseError, ValueError, TypeError, LookupError, AttributeError)


def denied(detail: Literal["missing", "unverified", "context-mismatch"]) -> Refusal:
    return Refusal(Code.AUTHORITY_DENIED, detail)


class _Claims(Model):
    iss: str
    aud: Literal["coding-agent:sandbox-supervisor-control"]
    iat: Count
    nbf: Count
    exp: Count
    jti: Annotated[str, Field(pattern=_UUID)]
    runtime_connection_attempt_id: str
    session_id: Id
    provider_sandbox_id: Id
    session_sandbox_id: Id
    connection_generation: Number
    event_ack_floor: Count

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.iat <= self.nbf < self.exp == self.iat + limits.AUTHORITY_LIFETIME_SECONDS:
            raise ValueError("has the wrong lifetime")
        if self.jti != self.runtime_connection_attempt_id:
            raise ValueError("names two attempts")
        return self


@dataclass(frozen=True)
class Attempt:
    """A token's `jti`, and the frame that came with it."""

    id_hash: bytes
    frame_hash: bytes
    expires_at: datetime
    # If not, the frame can only be a repeat of one that was admitted.
    timely: bool


@dataclass(frozen=True)
class Token:
    """One that the issuer signed, as of when JetStream stored its frame."""

    claims: _Claims
    at: datetime

    @property
    def timely(self) -> bool:
        skew = limits.AUTHORITY_SKEW_SECONDS
        return self.claims.nbf - skew <= self.at.timestamp() < self.claims.exp + skew

    def attempt(
        self, key: SessionKey, bootstrap: Bootstrap, data: bytes, headers: Mapping[str, str]
    ) -> Attempt:
        """Raises unless the claims are for this very request."""
        claims = self.claims
        context = {
            subjects.PROVIDER_SANDBOX_HEADER: claims.provider_sandbox_id,
            subjects.SESSION_SANDBOX_HEADER: claims.session_sandbox_id,
            subjects.ATTEMPT_HEADER: claims.jti,
            subjects.EVENT_ACK_FLOOR_HEADER: str(claims.event_ack_floor),
        }
        if (
            SessionKey.of(key.tenant, claims.session_id) != key
            or claims.session_id != bootstrap.body.session_id
            or claims.connection_generation != bootstrap.connection_generation
            or any(headers.get(name.lower()) != value for name, value in context.items())
        ):
            raise denied("context-mismatch")
        # The jti salts the frame's hash and is not stored, since the frame may hold secrets.
        frame_hash = hashlib.sha256(json.dumps([key, context]).encode() + data).digest()
        id_hash = hashlib.sha256(claims.jti.lower().encode()).digest()
        expires_at = datetime.fromtimestamp(claims.exp, UTC) if self.timely else self.at
        return Attempt(id_hash, frame_hash, expires_at, self.timely)


class Authority:
    def __init__(self, configured: settings.Authority) -> None:
        if not (configured.issuer or "").strip():
            raise _invalid("authority.issuer is not set")
        self._issuer = configured.issuer
        self._keys: dict[str, ECKey] = {}
        for index, entry in enumerate(_entries(configured.jwks)):
            name = f"authority.jwks.keys.{index}"
            key = _public_key(entry, name)
            if self._keys.setdefault(entry["kid"], key) is not key:
                raise _invalid(f"{name}.kid is that of an earlier key")

    def verify(self, headers: Mapping[str, str], at: datetime) -> Token:
        """`headers` have lowercase names."""
        if not (compact := headers.get(subjects.AUTHORITY_HEADER.lower())):
            raise denied("missing")
        try:
            signed = jws.extract_compact(compact.encode())
            kid = signed.protected["kid"]
            exact = signed.protected == {"alg": _ALGORITHM, "typ": "JWT", "kid": kid}
            if exact and jws.validate_compact(signed, self._keys[kid], [_ALGORITHM]):
                claims = parsing.parse(_Claims, signed.payload)
                if claims.iss == self._issuer:
                    return Token(claims, at)
        except (*_MALFORMED, Refusal):
            pass  # The cause may quote the token, and a refusal says no more in any case.
        raise denied("unverified")


def _entries(jwks: dict[str, Any] | str | None) -> list[Any]:
    if not jwks:
        raise _invalid("authority.jwks is not set")
    value: Any = jwks
    if isinstance(jwks, str):
        # No message quotes it: a private key may have been put here by mistake.
        try:
            value = json.loads(jwks if jwks.lstrip()[:1] == "{" else Path(jwks).read_bytes())
        except OSError as error:
            why = f"authority.jwks is neither JSON nor a file that can be read: {error.strerror}"
            raise _invalid(why) from None
        except ValueError as error:
            raise _invalid(f"authority.jwks is not JSON: {error}") from None
    keys = value.get("keys") if isinstance(value, dict) else None
    if not (isinstance(keys, list) and keys):
        raise _invalid('authority.jwks has no keys; it must be {"keys": [...]}')
    return keys


def _public_key(entry: Any, name: str) -> ECKey:
    if not isinstance(entry, dict):
        raise _invalid(f"{name} is not an object")
    if "d" in entry:
        raise _invalid(f"{name} is a private key; give only its public half")
    for field, wanted in _KEY_FIELDS.items():
        if entry.get(field) != wanted:
            raise _invalid(f"{name}.{field} must be {json.dumps(wanted)}")
    if not (isinstance(entry.get("kid"), str) and _KID.fullmatch(entry["kid"])):
        raise _invalid(f"{name}.kid must match {_KID.pattern}")
    try:
        return ECKey.import_key(entry)
    except _MALFORMED:
        raise _invalid(f"{name} is not a P-256 public key; check its x and y") from None


def _invalid(why: str) -> settings.BadSettings:
    return settings.BadSettings(f"{why} ({Code.AUTHORITY_CONFIGURATION_INVALID})")
