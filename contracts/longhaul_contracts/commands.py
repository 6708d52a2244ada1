"""The bodies of commands."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from longhaul_contracts import limits
from longhaul_contracts.model import (
    Amount,
    Id,
    JsonObject,
    Model,
    Name,
    Number,
    Opaque,
    Sha256,
    Word,
)

Mode = Literal["queue", "steer", "interrupt"]
Decision = Literal["allow", "allow-always", "deny"]
ReasoningEffort = Annotated[str, Field(pattern=r"^[a-z]{1,32}$")]


class Attachment(Model):
    attachment_id: Name
    ordinal: Annotated[int, Field(ge=0)]
    filename: Name
    media_type: Name
    byte_size: Annotated[int, Field(ge=0, le=limits.ATTACHMENT_BYTES)]
    sha256: Sha256


class ApplicationSender(Model):
    kind: Literal["application"] = "application"


class SlackSender(Model):
    kind: Literal["slack"] = "slack"
    mention: Annotated[str, Field(max_length=256, pattern=r"\S")]


class User(Model):
    id: Name
    name: Name
    email: Name | None = None
    git_email: Name | None = None
    sender_context: (
        Annotated[ApplicationSender | SlackSender, Field(discriminator="kind")] | None
    ) = None


class ResourceLimits(Model):
    memory_mb: Number | None = None
    cpus: Amount | None = None


class Allowance(Model):
    tokens: Number | None = None
    steps: Number | None = None
    seconds: Amount | None = None
    usd: Amount | None = None


class GroupAllowance(Model):
    id: Id
    tokens: Number | None = None
    usd: Amount | None = None


class Budget(Model):
    turn: Allowance | None = None
    session: Allowance | None = None
    group: GroupAllowance | None = None


class SendPrompt(Model):
    """Queues a prompt, joins it to the running turn, or ends that turn and goes next."""

    type: Literal["agent.send-prompt"] = "agent.send-prompt"
    mode: Mode
    prompt: str
    attachments: list[Attachment]
    user: User | None = None
    context_files: list[Annotated[str, Field(min_length=1, max_length=255)]] | None = None
    output_schema: JsonObject | None = None
    extensions: Opaque | None = None

    @field_validator("attachments")
    @classmethod
    def _in_order(cls, attachments: list[Attachment]) -> list[Attachment]:
        if any(each.ordinal != index for index, each in enumerate(attachments)):
            raise ValueError("each ordinal must be the attachment's index")
        if len({each.attachment_id for each in attachments}) < len(attachments):
            raise ValueError("each attachmentId must be unique")
        return attachments

    @field_validator("context_files")
    @classmethod
    def _references(cls, references: list[str] | None) -> list[str] | None:
        if any(each.strip() in ("", ".", "..") for each in references or ()):
            raise ValueError('a reference cannot be blank, "." or ".."')
        return references

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.prompt.strip() or self.attachments):
            raise ValueError("prompt is blank and there are no attachments")
        return self


class Interrupt(Model):
    """Ends the running turn, denies its open permissions and drops its open questions."""

    type: Literal["agent.interrupt"] = "agent.interrupt"


class RespondUserInput(Model):
    """Answers a permission or a question."""

    type: Literal["agent.respond-user-input"] = "agent.respond-user-input"
    request_id: Id
    answers: dict[str, list[str]]
    note: str | None = None
    user: User | None = None


class Configure(Model):
    """Changes the agent's settings for later turns."""

    type: Literal["agent.configure"] = "agent.configure"
    model: Word | None = None
    reasoning_effort: ReasoningEffort | None = None
    limits: ResourceLimits | None = None


class StopTask(Model):
    """Stops one of the agent's background tasks."""

    type: Literal["agent.stop-task"] = "agent.stop-task"
    task_id: Id


class CancelPrompt(Model):
    """Drops a prompt that is still queued."""

    type: Literal["session.cancel-prompt"] = "session.cancel-prompt"
    command_id: Id


class ResetGuards(Model):
    """Lifts a guard's block."""

    type: Literal["session.reset-guards"] = "session.reset-guards"
    budget: Budget | None = None


class Stop(Model):
    """Ends the turn, drops queued prompts and releases the worker, until the next prompt."""

    type: Literal["session.stop"] = "session.stop"


CommandBody = Annotated[
    SendPrompt
    | Interrupt
    | RespondUserInput
    | Configure
    | StopTask
    | CancelPrompt
    | ResetGuards
    | Stop,
    Field(discriminator="type"),
]
