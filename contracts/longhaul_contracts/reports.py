"""What the queries that span sessions, `approvals` and `usage`, take and give."""

from datetime import date
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from longhaul_contracts import limits
from longhaul_contracts.events import InputRequested, Usage
from longhaul_contracts.model import Count, Id, Model, Number, Stored, Time

LABEL_PREFIX = "label:"
_MOST_GROUPINGS = 16


def _real_day(value: str) -> str:
    date.fromisoformat(value)
    return value


Day = Annotated[str, Field(pattern=r"^[0-9]{4}(-[0-9]{2}){2}$"), AfterValidator(_real_day)]
Grouping = Annotated[str, Field(pattern=rf"^(session|model|day|{LABEL_PREFIX}[\s\S]+)$")]


class _Selection(Model):
    session_id: Id | None = None
    labels: dict[str, str] | None = Field(None, description="A session must have them all.")
    limit: Annotated[int, Field(ge=1, le=limits.SESSIONS_PER_PAGE)] | None = None


class ApprovalsQuery(_Selection):
    """Asks for a page of the permissions and questions that wait for a person."""

    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,16}:[0-9]{1,16}$")] | None = None


class Approval(InputRequested):
    """An open permission or question."""

    session_id: Id
    seq: Number
    asked_at: Time
    overflow: Stored | None = Field(None, description="The whole request, if its event was cut.")


class ApprovalsPage(Model):
    """The oldest session's first. `cursor`, when present, asks for the next page."""

    approvals: list[Approval]
    cursor: str | None = None


class UsageQuery(_Selection):
    """Asks what was spent, with a row for each combination of `by`."""

    by: Annotated[list[Grouping], Field(max_length=_MOST_GROUPINGS)] | None = None
    since: Day | None = Field(None, description="The first day, in UTC.")
    until: Day | None = Field(None, description="The last day, in UTC.")
    cursor: Annotated[str, Field(pattern=r"^([0-9a-f]{2})+$")] | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("since cannot be after until")
        return self

    @property
    def label_names(self) -> list[str]:
        return [
            each.removeprefix(LABEL_PREFIX)
            for each in self.by or ()
            if each.startswith(LABEL_PREFIX)
        ]


class Cost(Usage):
    """Usage, with how much of it has a price."""

    known_usd: float = Field(description="The cost of all but `unpricedTokens`.")
    unpriced_tokens: Count


class UsageRow(Model):
    """It has only what was grouped by, less a model or a label that its sessions lack."""

    session_id: Id | None = None
    day: Day | None = None
    model: str | None = None
    labels: dict[str, str] | None = None
    usage: Cost


class UsagePage(Model):
    """`cursor`, when present, asks for the next page."""

    rows: list[UsageRow]
    total: Cost | None = Field(None, description="Of all pages. Only the first has it.")
    uncounted: Count | None = Field(
        None, description="How many sessions from before an upgrade have yet to be added."
    )
    cursor: str | None = None
