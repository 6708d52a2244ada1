"""Checks a JWT against the keys that an OpenID Connect issuer publishes."""

import asyncio
import logging
import time
from typing import Any

import httpx
from joserfc import jwt
from joserfc.errors import InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet

from longhaul.settings import Oidc
from longhaul_contracts.errors import Code, Refusal

_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_KEYS_SECONDS = 600
# A made-up key id must not make each request one to the issuer.
_FETCH_AGAIN_SECONDS = 5
_FETCH_SECONDS = 5
_SKEW_SECONDS = 30
# joserfc lets the built-in errors through for JSON of the wrong shape.
_MALFORMED = (JoseError, ValueError, LookupError, TypeError, AttributeError, RecursionError)

_logger = logging.getLogger(__name__)


class Issuer:
    def __init__(self, settings: Oidc) -> None:
        self.settings = settings
        self._keys: KeySet | None = None
        self._asked_at = -float("inf")
        self._fetching = asyncio.Lock()
        self._expected = {
            "iss": jwt.ClaimsOption(essential=True, value=settings.issuer),
            "aud": jwt.ClaimsOption(essential=True, value=settings.audience),
            "exp": jwt.ClaimsOption(essential=True),
            "sub": jwt.ClaimsOption(essential=True),
        }

    async def claims(self, token: str) -> dict[str, Any]:
        try:
            try:
                found = jwt.decode(token, await self._key_set(_KEYS_SECONDS), _ALGORITHMS)
            except InvalidKeyIdError:
                found = jwt.decode(token, await self._key_set(_FETCH_AGAIN_SECONDS), _ALGORITHMS)
            jwt.JWTClaimsRegistry(None, _SKEW_SECONDS, **self._expected).validate(found.claims)
        except _MALFORMED as error:
            why = error.error if isinstance(error, JoseError) else "malformed"
            raise Refusal(Code.UNAUTHENTICATED, f"The token is not valid: {why}.") from None
        return found.claims

    async def _key_set(self, oldest_seconds: float) -> KeySet:
        """The last keys stand while the issuer is out of reach."""
        async with self._fetching:
            age = time.monotonic() - self._asked_at
            if age > (oldest_seconds if self._keys else _FETCH_AGAIN_SECONDS):
                self._asked_at = time.monotonic()
                try:
                    self._keys = await self._fetch()
                except (httpx.HTTPError, httpx.InvalidURL, *_MALFORMED) as error:
                    _logger.warning("The OIDC issuer's keys could not be fetched: %r", error)
        if not self._keys:
            raise Refusal(Code.UNAVAILABLE, "The OIDC issuer's keys could not be fetched.")
        return self._keys

    async def _fetch(self) -> KeySet:
        about = f"{self.settings.issuer.rstrip('/')}/.well-known/openid-configuration"
        async with httpx.AsyncClient(timeout=_FETCH_SECONDS) as http:
            url = (await http.get(about)).raise_for_status().json()["jwks_uri"]
            return KeySet.import_key_set((await http.get(url)).raise_for_status().json())
