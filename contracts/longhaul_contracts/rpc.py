"""The methods of reverse calls: what each takes and gives."""

import re
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field

from longhaul_contracts import limits
from longhaul_contracts.commands import User
from longhaul_contracts.model import (
    Argument,
    Count,
    Id,
    JsonObject,
    Model,
    Name,
    Ref,
    Sha256,
    Time,
    Word,
)
from longhaul_contracts.requests import Grant, Upload

B = TypeVar("B", bound=Model)
R = TypeVar("R", bound=Model)

_DEADLINE_MS = 60_000
# One line, since git's credential protocol and HTTP's headers are made of lines.
Line = Annotated[str, Field(pattern=r"^[^\x00\r\n]+$")]


@dataclass(frozen=True)
class Method(Generic[B, R]):
    name: str
    body: type[B]
    result: type[R]
    deadline_ms: int = _DEADLINE_MS


class TokenRequest(Model):
    """Asks for a token that lets git use this remote."""

    url: str


class IssuedToken(Model):
    token: Line = Field(repr=False)
    username: Line | None = None
    expires_at: Time | None = None


class RepositoryRequest(Model):
    """Asks where to clone a repository from, when the bootstrap gives no `url`."""

    root: str
    ref: str | None = None


class ResolvedRepository(Model):
    url: Argument
    ref: Word | None = None


class CommitMessageRequest(Model):
    """Asks for the message of a turn's commit. The texts are cut to fit the frame."""

    root: str
    branch: str
    prompt: str
    summary: str = Field(description="The agent's last message.")
    diff: str
    user: User | None = None


class CommitMessage(Model):
    message: Annotated[Argument, Field(pattern=r"\S")]


class CodexAuthStart(Model):
    """Asks for the ChatGPT sign-in that Codex is to use."""


class CodexAuthRefresh(Model):
    """Asks for a new sign-in, since the model refused the last."""

    previous_account_id: str | None = None


class CodexAuth(Model):
    access_token: Line = Field(repr=False)
    account_id: Line
    plan_type: Line | None = None


class CredentialRequest(Model):
    """Asks for a credential that the bootstrap cites and did not supply."""

    name: Name


class IssuedCredential(Model):
    value: Argument = Field(repr=False)
    expires_at: Time | None = None


class ToolCall(Model):
    """Asks the product to run one of its tools."""

    tool_call_id: Id
    name: Name
    input: JsonObject


class TextContent(Model):
    type: Literal["text"] = "text"
    text: str


class ImageContent(Model):
    type: Literal["image"] = "image"
    data: str = Field(description="In base64.")
    mime_type: Name


Content = Annotated[TextContent | ImageContent, Field(discriminator="type")]


class ToolResult(Model):
    content: str | list[Content]
    is_error: bool | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(getattr(each, "text", f"[{each.type}]") for each in self.content)


class ArtifactUpload(Model):
    """Asks where to put an artifact."""

    filename: Name
    media_type: Name
    byte_size: Count
    sha256: Sha256


class ArtifactSlot(Model):
    artifact_id: Id
    grant: Grant


class ArtifactUploaded(ArtifactUpload):
    """Says that an artifact has been put where its grant said."""

    artifact_id: Id


class StoredArtifact(Model):
    ref: Ref | None = Field(None, description="By default, that of the artifact's SHA-256.")


class ContentRequest(Model):
    """Asks where to fetch an attachment, by its id, or a context file, by its reference."""

    id: Id


ISSUE_TOKEN = Method("git.issue-token", TokenRequest, IssuedToken)
RESOLVE_REPOSITORY = Method("git.resolve-repository", RepositoryRequest, ResolvedRepository)
COMMIT_MESSAGE = Method("git.generate-commit-message", CommitMessageRequest, CommitMessage)
CODEX_AUTH_START = Method("codex.auth.start", CodexAuthStart, CodexAuth, limits.RPC_DEADLINE_MS)
CODEX_AUTH_REFRESH = Method("codex.auth.refresh", CodexAuthRefresh, CodexAuth)
ISSUE_CREDENTIAL = Method("credentials.issue", CredentialRequest, IssuedCredential)
EXECUTE_TOOL = Method("tool.execute", ToolCall, ToolResult, limits.RPC_DEADLINE_MS)
INITIATE_ARTIFACT = Method("artifact.initiate", ArtifactUpload, ArtifactSlot)
COMPLETE_ARTIFACT = Method("artifact.complete", ArtifactUploaded, StoredArtifact)
PAYLOAD_GRANT = Method("payload.put-grant", Upload, Grant)
ATTACHMENT_GRANT = Method("input-attachment.get-content-grant", ContentRequest, Grant)
CONTEXT_FILE_GRANT = Method("context-file.get-content-grant", ContentRequest, Grant)

METHODS: dict[str, Method[Model, Model]] = {
    each.name: each for each in list(globals().values()) if isinstance(each, Method)
}

_PRODUCT_METHOD = r"x-[a-z][a-z0-9-]*(\.[a-z][a-z0-9-]+)+"
_METHOD_CHARS = 128
_OWN_METHODS = "|".join(name.replace(".", r"\.") for name in METHODS)
MethodName = Annotated[
    str, Field(max_length=_METHOD_CHARS, pattern=rf"^({_OWN_METHODS}|{_PRODUCT_METHOD})$")
]


def is_product_method(name: str) -> bool:
    return len(name) <= _METHOD_CHARS and re.fullmatch(_PRODUCT_METHOD, name) is not None


def is_method(name: str) -> bool:
    return name in METHODS or is_product_method(name)


def default_deadline_ms(name: str) -> int:
    return METHODS[name].deadline_ms if name in METHODS else _DEADLINE_MS
