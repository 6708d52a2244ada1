"""What the `transcript` query takes and gives."""

from typing import Annotated

from pydantic import Field

from longhaul_contracts import limits
from longhaul_contracts.model import Id, Model


class TranscriptQuery(Model):
    """Asks for the newest page of a session's messages, or for an earlier one."""

    session_id: Id
    limit: Annotated[int, Field(ge=1, le=limits.MESSAGES_PER_PAGE)] | None = None
    before: str | None = Field(None, description="A page's cursor, or a time.")


class TranscriptPage(Model):
    """`cursor`, when present, asks for the page before."""

    cursor: str | None = None
