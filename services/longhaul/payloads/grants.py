"""Issues and checks grants: short-lived, signed permissions for one request on one payload."""

import hmac
import re
import time

from longhaul_contracts import chunks, limits
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import timestamp
from longhaul_contracts.requests import Grant, GrantRequest
from longhaul_contracts.subjects import SessionKey

ROUTE = "/payloads/{tenant}/{token}/{sha256}"


class Grants:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def issue(self, url: str, session: SessionKey, request: GrantRequest) -> Grant:
        if not (session.well_formed or session == chunks.packs_of(session.tenant)):
            raise Refusal(Code.UNKNOWN_SESSION, "There is no such session.")
        if request.put:
            method, sha256, size = "PUT", request.put.sha256, request.put.byte_size
        else:
            method, sha256, size = "GET", str(request.get).removeprefix("sha256:"), 0
        if size > limits.PAYLOAD_BYTES:
            detail = f"put.byteSize: is over the limit of {limits.PAYLOAD_BYTES:,}"
            raise Refusal(Code.FRAME_TOO_LARGE, detail)
        path = ROUTE.format(**session._asdict(), sha256=sha256)
        expires = int(time.time()) + limits.GRANT_SECONDS
        return Grant(
            url=url.rstrip("/") + path,
            headers={"Authorization": self._credential(method, path, expires, size)},
            expires_at=timestamp(expires * 1000),
        )

    def check(self, method: str, path: str, credential: str) -> int:
        """The size that the grant allows. Raises `Refusal` unless it is for this request, now."""
        if terms := re.match(r"Bearer ([0-9]{1,16})\.([0-9]{1,16})\.", credential):
            expires, size = int(terms[1]), int(terms[2])
            expected = self._credential(method, path, expires, size)
            if hmac.compare_digest(credential.encode(), expected.encode()):
                if time.time() < expires:
                    return size
                raise Refusal(Code.GRANT_REFUSED, "The grant has expired. Ask for a new one.")
        detail = "The grant is missing, has been altered, or is for another request."
        raise Refusal(Code.GRANT_REFUSED, detail)

    def _credential(self, method: str, path: str, expires: int, size: int) -> str:
        signature = hmac.digest(self._key, f"{method} {path} {expires} {size}".encode(), "sha256")
        return f"Bearer {expires}.{size}.{signature.hex()}"
