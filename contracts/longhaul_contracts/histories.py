"""A conversation held elsewhere, as a bootstrap's `adopt` names it: one JSON entry a line."""

from typing import Literal

from longhaul_contracts import limits
from longhaul_contracts.commands import Attachment
from longhaul_contracts.events import ToolKind, ToolStatus
from longhaul_contracts.model import Id, JsonObject, Model

HISTORY_BYTES = 256 * limits.MIB
ENTRIES = 100_000
ENTRY_BYTES = 16 * limits.MIB
# A received command is never cut, so a longer prompt goes as an attachment.
PROMPT_BYTES = 120 * limits.KIB


class Prompted(Model):
    """Starts a turn; or, as a steer, joins the one that is open."""

    type: Literal["prompt"] = "prompt"
    text: str
    steer: bool | None = None
    attachments: list[Attachment] | None = None


class Said(Model):
    type: Literal["message"] = "message"
    text: str


class Reasoned(Model):
    type: Literal["reasoning"] = "reasoning"
    text: str


class Called(Model):
    type: Literal["call"] = "call"
    id: Id
    name: Id
    kind: ToolKind
    input: JsonObject


class Returned(Model):
    type: Literal["result"] = "result"
    id: Id
    status: ToolStatus
    output: str


class Ended(Model):
    """Ends the open turn. By default, one whose last word is the agent's has completed."""

    type: Literal["end"] = "end"
    status: Literal["completed", "interrupted", "failed"] | None = None
    error: str | None = None


Entry = Prompted | Said | Reasoned | Called | Returned | Ended
BY_TYPE: dict[str, type[Entry]] = {
    each.model_fields["type"].default: each
    for each in (Prompted, Said, Reasoned, Called, Returned, Ended)
}
