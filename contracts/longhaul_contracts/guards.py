"""The settings of the guards that are not a session's policy or its own budget."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from longhaul_contracts import limits
from longhaul_contracts.commands import Allowance
from longhaul_contracts.model import Amount, Model, Number


class Streak(Model):
    """How many steps in a row without a new outcome bring a warning, and then a block."""

    enabled: bool | None = None
    warn: Number | None = None
    block: Number | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.warn and self.block and self.warn > self.block:
            raise ValueError("warn cannot be more than block")
        return self


class Repeat(Model):
    """The same tool and input may run `times` times within `seconds`."""

    enabled: bool | None = None
    times: Annotated[int, Field(ge=1, le=limits.REMEMBERED_STEPS)] | None = None
    seconds: Amount | None = None


class Guards(Model):
    stuck: Streak | None = None
    stagnation: Streak | None = None
    repeat: Repeat | None = None


class OperatorBudget(Model):
    """The most for any turn or session; and for a tenant, in a UTC day or month."""

    turn: Allowance | None = None
    session: Allowance | None = None
    day: Allowance | None = None
    month: Allowance | None = None
