"""Answers every failure as an RFC 9457 problem."""

import re
from http import HTTPStatus
from typing import get_args

from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from pydantic import Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import Response

from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import ErrorCode, Model

MEDIA_TYPE = "application/problem+json"
Invalid = RequestValidationError | WebSocketRequestValidationError | ValidationError
EXPECTED = (Refusal, HTTPException, ClientDisconnect, *get_args(Invalid))

_CODES = {
    401: [Code.UNAUTHENTICATED],
    403: [Code.FORBIDDEN, Code.AUTHORITY_DENIED],
    404: [Code.NOT_FOUND, Code.UNKNOWN_SESSION, Code.UNKNOWN_REQUEST, Code.UNKNOWN_PAYLOAD],
    409: [
        *(Code.ALREADY_ANSWERED, Code.COMMAND_CONFLICT, Code.SESSION_BLOCKED),
        *(Code.CONFIGURATION_CONFLICT, Code.SESSION_CONFLICT, Code.STALE_GENERATION),
        *(Code.SESSION_BUSY, Code.SESSION_DELETED, Code.SESSION_DAMAGED),
    ],
    413: [Code.FRAME_TOO_LARGE],
    415: [Code.UNSUPPORTED_MEDIA_TYPE],
    429: [Code.RATE_LIMITED, Code.QUEUE_FULL],
    500: [Code.INTERNAL],
    503: [Code.UNAVAILABLE],
    507: [Code.STORAGE_FAILED],
}
_STATUS: dict[str, int] = {code: status for status, codes in _CODES.items() for code in codes}
# The protocol's own words name fields that an HTTP request does not have.
_REWORDED: dict[str, str] = {
    Code.CONFIGURATION_CONFLICT: "A session has this id or Idempotency-Key, with other settings.",
    Code.COMMAND_CONFLICT: "Idempotency-Key: was used for another request to this session.",
    Code.ALREADY_ANSWERED: "The request is decided, or has expired. The transcript says how.",
}
_BRANCH = re.compile(r"\[|^(agent|session)\.|^Agent$")
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


class Problem(Model):
    type: str
    title: str
    status: int
    detail: str = Field(description="For people. It names the field or the cause.")
    code: ErrorCode = Field(description="For programs: one of the protocol's codes.")


def response(refusal: Refusal, status: int | None = None) -> Response:
    status = status or _STATUS.get(refusal.code, 422)
    problem = Problem(
        type="about:blank",
        title=HTTPStatus(status).phrase,
        status=status,
        detail=_REWORDED.get(refusal.code, refusal.detail),
        code=refusal.code,
    )
    return Response(problem.encode(), status, _HEADERS.get(status), MEDIA_TYPE)


async def handle(_: HTTPConnection, error: Exception) -> Response:
    match error:
        case Refusal():
            return response(error)
        case HTTPException(status_code=404):
            return response(
                Refusal(Code.NOT_FOUND, "There is no such route. See /api/openapi.json.")
            )
        case HTTPException():
            answer = response(Refusal(Code.INVALID_REQUEST, error.detail), error.status_code)
            answer.headers.update(error.headers or {})
            return answer
        case RequestValidationError() | WebSocketRequestValidationError() | ValidationError():
            return response(Refusal(Code.INVALID_REQUEST, _fault(error)))
        case ClientDisconnect():
            return response(Refusal(Code.INVALID_REQUEST, "The body was cut off."), 400)
    return response(Refusal(Code.INTERNAL, "The gateway failed; its log has the cause."))


def _fault(error: Invalid) -> str:
    """It leaves the value out, which may be a secret."""
    faults = error.errors()
    # A misspelt field is also a missing one, and of a union's branches the deepest got furthest.
    first = max(faults, key=lambda each: (each["type"] == "extra_forbidden", len(each["loc"])))
    why, about = first["msg"], first.get("ctx", {})
    if first["type"] == "extra_forbidden":
        why = "is not a known field"
    elif first["type"] == "union_tag_invalid":
        why = f"needs one of the types {about['expected_tags']}"
    elif about.get("pattern") == r"\S":
        why = "is blank"
    # pydantic names a union's branch in the path, where the request has no such level.
    path = ".".join(str(part) for part in first["loc"] if not _BRANCH.search(str(part)))
    return f"{path or 'body'}: {why.removeprefix('Value error, ').removeprefix('Input ')}"
