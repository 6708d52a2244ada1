"""Checks a prompt's `outputSchema`, and a turn's output against it, each in a process of its own.

A small schema can take minutes and gigabytes, in native code that holds the interpreter's lock.
"""

import asyncio
import contextlib
import json
import sys
from subprocess import DEVNULL, PIPE
from typing import Any

from longhaul.schemas import checker
from longhaul.schemas.checker import validator

__all__ = ["fault_in", "misfit", "validator"]

_LIMITS = f"{checker.CPU_SECONDS} s of processor time or {checker.MEMORY_MIB} MiB"


async def fault_in(schema: dict[str, Any]) -> str | None:
    """Why it cannot be used."""
    verdict, why = await _run([schema])
    return None if verdict == "ok" else why or f"compiling it takes over {_LIMITS}; simplify it"


async def misfit(schema: dict[str, Any], value: Any) -> str | None:
    """How the value fails the schema, as the rest of a sentence about the value."""
    verdict, why = await _run([schema, value])
    if not verdict:
        return f"could not be checked against outputSchema, which takes over {_LIMITS}."
    return None if verdict == "ok" else f"does not fit outputSchema{f' {why}' if why else '.'}"


async def _run(given: list[Any]) -> tuple[str, str | None]:
    """As much as the checker said before it ended."""
    data = await asyncio.to_thread(json.dumps, given)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", checker.__file__, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    try:
        printed, _ = await process.communicate(data.encode())
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    verdict, *why = printed.decode().split(None, 1) or [""]
    return verdict, json.loads(why[0]) if why else None
