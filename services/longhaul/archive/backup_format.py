"""A backup's entries, in their order. What a release has written, every later one must read."""

from typing import Annotated, Literal

from pydantic import Field

from longhaul_contracts.model import Count, Model, Number, Sha256, Time, Word
from longhaul_contracts.subjects import TENANT_PATTERN


class Backup(Model):
    kind: Literal["backup"] = "backup"
    # The tables are as this migration left them.
    migration: Number
    taken_at: Time
    tables: Count
    sequences: dict[Word, Count]
    has_payloads: bool


class Table(Model):
    """Its content is the text of Postgres's COPY. It follows those that its foreign keys name."""

    kind: Literal["table"] = "table"
    name: Word
    columns: Annotated[list[Word], Field(min_length=1)]


class Payload(Model):
    """Any number of these come last."""

    kind: Literal["payload"] = "payload"
    tenant: Annotated[str, Field(pattern=TENANT_PATTERN)]
    token: Annotated[str, Field(pattern=r"^[A-Za-z0-9_=-]{1,130}$")]
    sha256: Sha256
    byte_size: Count
