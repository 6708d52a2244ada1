"""What the queries about an agent's program take and give.

Running a program outlasts a request. So the first query with a `requestId` starts the work, and
the same query again says how it stands.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from longhaul_contracts import subjects
from longhaul_contracts.model import Failure, Id, Model, Time

ProviderName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,63}(:[A-Za-z0-9._-]{1,64})?$")]
# Narrower than npm's versions, some of which it would read as a file's name.
Version = Annotated[
    str, Field(max_length=64, pattern=r"^[0-9]+(\.[0-9]+){2}(-[a-z]+(\.[0-9]+)*)?$")
]
PastedCode = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=2048)]
Source = Literal["override", "installed", "bundled", "path"]
SignInAction = Literal["state", "start", "paste", "cancel", "sign-out"]


class ProviderQuery(Model):
    provider: ProviderName
    pool: Annotated[str, Field(pattern=subjects.TENANT_PATTERN)] | None = None


class AgentModelsQuery(ProviderQuery):
    """Asks the agent's program for its models. Repeat it until the answer is `done`."""

    request_id: Id


class AgentModel(Model):
    id: Id = Field(description="What `agent.model` and `agent.configure` take.")
    name: Id
    default: bool
    reasoning_efforts: list[Id] | None = None


class AgentModels(Model):
    """The models that an agent offers."""

    done: bool
    models: list[AgentModel]


class AgentSignInQuery(ProviderQuery):
    """Reads or changes the tenant's sign-in for a provider in a pool."""

    action: SignInAction = "state"
    code: PastedCode | None = Field(None, repr=False)

    @model_validator(mode="after")
    def _code_is_for_pasting(self) -> Self:
        if (self.action == "paste") != (self.code is not None):
            raise ValueError("needs a code with the action paste, and with no other")
        return self


class SignIn(Model):
    """Whether the agent can reach its model. A pending one has no `url` for its first moments."""

    state: Literal["signed-in", "signed-out", "pending"]
    via: Literal["worker-key", "stored"] | None = Field(None, description="What agents get now.")
    url: str | None = None
    user_code: str | None = Field(None, description="For the person to enter at `url`.")
    needs_code: bool | None = Field(None, description="Whether a code must be pasted back.")
    expires_at: Time | None = Field(None, description="When a pending one is given up.")
    error: str | None = Field(None, description="Why the last sign-in, or its renewal, failed.")


class AgentStatusQuery(ProviderQuery):
    """Asks which program each worker would run. Repeat it until the answer is `done`."""

    request_id: Id


class AgentInstallQuery(ProviderQuery):
    """Installs the makers' package on each worker. Repeat it until the answer is `done`."""

    request_id: Id
    version: Version | None = Field(None, description="By default, the latest.")


class Program(Model):
    path: str
    version: str
    source: Source


class WorkerProgram(Model):
    """It has `program` or `error`."""

    worker: Id
    program: Program | None = None
    error: Failure | None = None


class AgentStatus(Model):
    """The program on each worker that has finished, and the sign-in if the provider has one."""

    done: bool
    workers: list[WorkerProgram]
    sign_in: SignIn | None = None
