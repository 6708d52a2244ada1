"""The `sandbox_options` that every remote sandbox takes, and how a fault of one is told."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from longhaul.extensions.agents import AgentError
from longhaul_contracts import limits
from longhaul_contracts.errors import Code

# One argument, which no program can take for an option.
Word = Annotated[str, Field(pattern=r"^[^-\s\x00][^\s\x00]*$")]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    python: Word = "python3"
    start_seconds: Annotated[float, Field(gt=0, le=3600)] = 300
    # The most that the sandbox may make the worker keep in each folder.
    max_bytes: Annotated[int, Field(ge=1)] = 8192 * limits.MIB
    max_files: Annotated[int, Field(ge=1)] = 500_000


Kind = TypeVar("Kind", bound=Options)


def parse(kind: type[Kind], name: str, given: Mapping[str, Any]) -> Kind:
    try:
        return kind.model_validate(dict(given))
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        message = (
            f"The pool's `sandbox_options` do not suit the sandbox {name} ({faults}). "
            f"It takes {', '.join(sorted(kind.model_fields))}."
        )
        raise failure(message, retryable=False) from None


def failure(message: str, *, retryable: bool = True) -> AgentError:
    # A file's name may not be valid text.
    text = message.encode(errors="replace").decode().replace("\0", "")
    return AgentError(Code.SANDBOX_FAILED, text, retryable=retryable)
