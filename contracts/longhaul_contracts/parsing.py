"""Reads what a product sent, strictly, and names the field at fault."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from longhaul_contracts import limits
from longhaul_contracts.errors import Code, Refusal

M = TypeVar("M", bound=BaseModel)
_Path = tuple[str | int, ...]

_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"is nested more than {limits.JSON_DEPTH} levels deep"


def load(data: bytes, what: str = "frame") -> dict[str, Any]:
    """The frame as a JSON object, unchecked, so that a refusal can name its command."""
    try:
        value = json.loads(data.decode("utf-8-sig"), parse_int=_integer)
    except (RecursionError, ValueError) as error:
        if what == "frame":
            check_size(data)
        why = _TOO_DEEP if isinstance(error, RecursionError) else f"is not UTF-8 JSON: {error}"
        raise Refusal(Code.INVALID_FRAME, f"{what}: {why}") from None
    if not isinstance(value, dict):
        raise Refusal(Code.INVALID_FRAME, f"{what}: must be a JSON object")
    return value


def _integer(digits: str) -> int:
    # Python refuses to read thousands of digits, and twenty are out of range just as well.
    return int(digits[:20])


def check_size(data: bytes) -> None:
    if len(data) > limits.FRAME_BYTES:
        detail = f"frame: {len(data):,} bytes is over the limit of {limits.FRAME_BYTES:,}"
        raise Refusal(Code.FRAME_TOO_LARGE, detail)


def validate(model: type[M], value: Any, code: str = Code.INVALID_FRAME, within: _Path = ()) -> M:
    fault = json_fault(value) if isinstance(value, dict) else ((), "must be an object")
    # A model fills in its own `kind`, for Python's convenience. A union demands the tags inside.
    if "kind" in model.model_fields and "kind" not in value:
        fault = ("kind",), "is required"
    if not fault:
        try:
            parsed = model.model_validate_json(json.dumps(value), strict=True, by_name=False)
        except ValidationError as error:
            fault = _model_fault(error, value)
        else:
            fault = _null_fault(parsed, ())
            if not fault:
                return parsed
    path, why = fault
    raise Refusal(code, f"{'.'.join(map(str, within + path)) or 'frame'}: {why}")


def parse(model: type[M], data: bytes) -> M:
    check_size(data)
    return validate(model, load(data))


def check_values(value: dict[str, Any], code: str) -> None:
    if fault := json_fault(value):
        raise Refusal(code, f"{'.'.join(map(str, fault[0])) or 'body'}: {fault[1]}")


def json_fault(value: Any, path: _Path = ()) -> tuple[_Path, str] | None:
    """What JSON can spell but not every reader of the log could take."""
    match value:
        case str() if not value.isascii() and _SURROGATE.search(value):
            return path, "holds half of a surrogate pair, which is not text"
        case int() if abs(value) > limits.SAFE_INTEGER:
            return path, "is beyond 2^53 - 1"
        case float() if not math.isfinite(value):
            return path, "is not a finite number"
        case dict() | list():
            if len(path) >= limits.JSON_DEPTH:
                return path[:4], _TOO_DEEP
            for key, item in _items(value):
                if fault := json_fault(key, path) or json_fault(item, (*path, key)):
                    return fault
    return None


def _null_fault(value: Any, path: _Path) -> tuple[_Path, str] | None:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        for name in value.model_fields_set:
            item, here = getattr(value, name), (*path, fields[name].alias or name)
            if item is None and not fields[name].is_required():
                return here, "cannot be null; leave it out"
            if fault := _null_fault(item, here):
                return fault
    elif isinstance(value, dict | list):
        for key, item in _items(value):
            if isinstance(item, BaseModel) and (fault := _null_fault(item, (*path, key))):
                return fault
    return None


def _items(value: dict[str, Any] | list[Any]) -> Iterable[tuple[str | int, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value)


def _model_fault(error: ValidationError, value: Any) -> tuple[_Path, str]:
    faults = error.errors(include_url=False, include_input=False)
    # A misspelt field is also a missing one, and its own name is the better clue.
    first = next((each for each in faults if each["type"] == "extra_forbidden"), faults[0])
    path: list[str | int] = []
    tagged = None
    for part in first["loc"]:
        # pydantic puts a union's tag in the path, where the frame has no such level.
        if isinstance(value, dict) and value is not tagged and _is_tag(part, value):
            tagged = value
            continue
        path.append(part)
        value = dict(_items(value)).get(part) if isinstance(value, dict | list) else None
    context = first.get("ctx", {})
    tag = str(context.get("discriminator", "")).strip("'")
    match first["type"]:
        case "extra_forbidden":
            return tuple(path), "is not a known field"
        case "missing":
            return tuple(path), "is required"
        case "union_tag_not_found":
            return (*path, tag), "is required"
        case "union_tag_invalid":
            return (*path, tag), f"must be one of {context['expected_tags']}"
    return tuple(path), first["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _is_tag(part: str | int, value: dict[str, Any]) -> bool:
    # A result with the status `error` also has a field of that name.
    is_named = part in (value.get("type"), value.get("kind")) and part not in value
    return is_named or part == value.get("status")
