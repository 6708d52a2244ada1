"""How long sessions, checkpoints and unreferenced payloads are kept."""

import math
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from longhaul.settings.values import Slug

_FOREVER = "forever"
# No session is that old, and Postgres could not subtract much more from today.
_ENDLESS_SECONDS = 100 * 365 * 86_400


def _with_forever(value: Any) -> Any:
    return math.inf if str(value).strip().lower() == _FOREVER else value


# Strictness about booleans keeps `days = true` from meaning one day.
def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f'must be a number, or "{_FOREVER}"')
    return value


Span = Annotated[float, Field(gt=0), BeforeValidator(_with_forever), BeforeValidator(_no_boolean)]


class Retention(BaseModel):
    model_config = ConfigDict(extra="forbid")

    # How long a session that has nothing to do is kept after its last change.
    days: Span = math.inf
    tenant_days: dict[Slug, Span] = {}
    # How long a checkpoint is kept that a later one of the same turn has superseded.
    checkpoint_days: Span = math.inf
    # How long a payload may wait for an event to name it, and a chunk for a checkpoint.
    unreferenced_hours: Span = 24

    def seconds_of(self, tenant: str) -> float | None:
        return _finite(86_400 * self.tenant_days.get(tenant, self.days))

    @property
    def checkpoint_seconds(self) -> float | None:
        return _finite(86_400 * self.checkpoint_days)

    @property
    def grace_seconds(self) -> float | None:
        return _finite(3600 * self.unreferenced_hours)


def _finite(seconds: float) -> float | None:
    return seconds if seconds < _ENDLESS_SECONDS else None
