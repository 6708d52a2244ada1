"""Compiles a JSON Schema, and checks a value against it.

As a program it reads `[schema]` or `[schema, value]`, under limits of time and memory. It prints
`ok` or `bad`, and then what is wrong, which can take far more work to find.
"""

import contextlib
import json
import os
import resource
import sys
from typing import Any

import jsonschema_rs

CPU_SECONDS = 2
MEMORY_MIB = 512

_NICENESS = 10
_REASON_CHARS = 500


def validator(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    """Raises `ValueError` for a bad schema. It fetches nothing, and no pattern backtracks."""
    try:
        return jsonschema_rs.validator_for(
            schema, retriever=_refuse, pattern_options=jsonschema_rs.RegexOptions()
        )
    except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(error.message) from None


def _refuse(uri: str) -> Any:
    raise ValueError("a $ref must point within the schema")


def _main() -> None:
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    with contextlib.suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_MIB << 20, MEMORY_MIB << 20))
    schema, *values = json.load(sys.stdin.buffer)
    try:
        compiled = validator(schema)
    except ValueError as error:
        print("bad", json.dumps(str(error)[:_REASON_CHARS]))
        return
    if all(map(compiled.is_valid, values)):
        print("ok")
        return
    print("bad", flush=True)
    fault = next(compiled.iter_errors(values[0]))
    where = "".join(f"/{part}" for part in fault.instance_path) or "/"
    print(json.dumps(f"at {where}: {fault.message}"[:_REASON_CHARS]))


if __name__ == "__main__":
    _main()
