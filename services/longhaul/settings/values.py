"""The kinds of value that settings take."""

import json
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from longhaul_contracts import subjects


def split(value: Any) -> Any:
    """A list in a variable is JSON, or has commas between its items."""
    if isinstance(value, str):
        if value.startswith("["):
            return json.loads(value)
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


COMMAS = BeforeValidator(split)
Slug = Annotated[str, Field(pattern=subjects.TENANT_PATTERN)]
Listen = Annotated[str, Field(pattern=r"^.+:\d{1,5}$")]
Seconds = Annotated[float, Field(gt=0)]
Url = Annotated[str, Field(pattern=r"^https?://[^\s/]+\S*$")]
Variable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]
