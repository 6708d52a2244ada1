"""Answers every failure as an RFC 9457 problem."""

from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import Response

from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import ErrorCode, Model

MEDIA_TYPE = "application/problem+json"
EXPECTED = (Refusal, HTTPException, RequestValidationError, ValidationError, ClientDisconnect)

_CODES = {
    401: [Code.UNAUTHENTICATED],
    403: [Code.FORBIDDEN, Code.AUTHORITY_DENIED],
    404: [Code.NOT_FOUND, Code.UNKNOWN_SESSION, Code.UNKNOWN_REQUEST, Code.UNKNOWN_PAYLOAD],
    409: [
        *(Code.ALREADY_ANSWERED, Code.COMMAND_CONFLICT, Code.SESSION_BLOCKED),
        *(Code.CONFIGURATION_CONFLICT, Code.SESSION_CONFLICT, Code.STALE_GENERATION),
    ],
    413: [Code.FRAME_TOO_LARGE],
    415: [Code.UNSUPPORTED_MEDIA_TYPE],
    429: [Code.RATE_LIMITED, Code.QUEUE_FULL],
    500: [Code.INTERNAL],
    503: [Code.UNAVAILABLE],
    507: [Code.STORAGE_FAILED],
}
_STATUS: dict[str, int] = {code: status for status, codes in _CODES.items() for code in codes}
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
        detail=refusal.detail,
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
        case RequestValidationError() | ValidationError():
            return response(Refusal(Code.INVALID_REQUEST, _fault(error)))
        case ClientDisconnect():
            return response(Refusal(Code.INVALID_REQUEST, "The body was cut off."), 400)
    return response(Refusal(Code.INTERNAL, "The gateway failed; its log has the cause."))


def _fault(error: RequestValidationError | ValidationError) -> str:
    """It leaves the value out, which may be a secret."""
    faults = error.errors()
    # A misspelt field is also a missing one, and of a union's branches the deepest got furthest.
    first = max(faults, key=lambda each: (each["type"] == "extra_forbidden", len(each["loc"])))
    why = "is not a known field" if first["type"] == "extra_forbidden" else first["msg"]
    path = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
    return f"{path or 'body'}: {why.removeprefix('Value error, ').removeprefix('Input ')}"
