"""How an edge installation reaches the one that manages it."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_settings import NoDecode

from longhaul.settings.values import COMMAS, Seconds

_LABEL = re.compile(r"^sha-?256( fingerprint)?[=:]")


def _https(url: str) -> str:
    if not re.fullmatch(r"https://[^\s/@?#]+(/[^\s?#]*)?", url := url.strip(), re.IGNORECASE):
        raise ValueError("must be the manager's https:// address, with no user or query")
    return url.rstrip("/")


def _fingerprint(text: str) -> str:
    """It takes what openssl and browsers show."""
    digits = re.sub(r"[\s:]", "", _LABEL.sub("", text.strip().lower()))
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("must be the SHA-256 of the manager's certificate, as 64 hex digits")
    return digits


class Edge(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: Annotated[str, AfterValidator(_https)]
    # Any of them will do, so that the manager can change its certificate.
    fingerprints: Annotated[
        list[Annotated[str, AfterValidator(_fingerprint)]], NoDecode, COMMAS, Field(min_length=1)
    ]
    # The gateway demands it. No other service needs to have it.
    token: str | None = Field(None, repr=False)
    poll_seconds: Seconds = 2
