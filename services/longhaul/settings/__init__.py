"""The operator's settings: from flags, `LONGHAUL_*` variables and longhaul.toml, in that order."""

import os
import socket
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    DirectoryPath,
    Field,
    FilePath,
    ValidationError,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from longhaul.documents import BadFile, Document, Faults, finding, spelling, toml
from longhaul.documents.document import text
from longhaul.settings.edge import Edge
from longhaul.settings.retention import Retention
from longhaul.settings.values import COMMAS, Listen, Seconds, Slug, Url, Variable, split
from longhaul_contracts import limits, subjects
from longhaul_contracts.bootstrap import DEFAULT_POOL, Policy
from longhaul_contracts.guards import Guards, OperatorBudget
from longhaul_contracts.model import Model

FILE = Path("longhaul.toml")
MODEL_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "GEMINI_API_KEY",
    "GOOGLE_GEMINI_BASE_URL",
)

_PREFIX = "LONGHAUL_"
_RULES = ("policy", "guards", "budget", "tenant_budgets")
# They are logged in every session, as one event.
_RULES_BYTES = 64 * limits.KIB


class BadSettings(Exception):
    pass


class AcpAgent(BaseModel):
    """How to start an agent that speaks ACP on its standard streams."""

    model_config = ConfigDict(extra="forbid")

    command: Annotated[list[str], Field(min_length=1)]
    env: dict[str, str] = {}
    # The files and folders of its home that hold its conversations, and no credential.
    conversation: list[str] = []


class Pool(BaseModel):
    model_config = ConfigDict(extra="forbid")

    # The worker's variables that its agents inherit.
    env: Annotated[list[str], NoDecode, COMMAS] = list(MODEL_VARIABLES)
    # A provider's name to the program to run in place of the default.
    programs: dict[str, Path] = {}
    # Whether each of its workers serves one session for life.
    dedicated: bool = False
    # The agents that `acp:<name>` names, beside the presets.
    acp: dict[str, AcpAgent] = {}
    sandbox: str = "local"
    sandbox_options: dict[str, Any] = {}
    # The most that a session may have, and what it gets if it names none.
    memory_mb: Annotated[int, Field(ge=1)] | None = None
    cpus: Annotated[float, Field(gt=0)] | None = None
    # Whether agents get placeholders for the model keys.
    gateway: bool = False


class Authority(BaseModel):
    """Checked by the binder, whose refusal of them has a code of its own."""

    model_config = ConfigDict(extra="forbid")

    issuer: str | None = None
    # A JSON Web Key Set: itself, its JSON, or the path of a file that holds it.
    jwks: dict[str, Any] | str | None = None


class Price(BaseModel):
    """Dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]
    # By default, the price of other input.
    cached_input: Annotated[float, Field(ge=0)] | None = None


class Notify(Model):
    """Where to post a signed webhook when a person is needed, or a turn has ended."""

    url: Url
    secret_env: Variable = Field(description="The variable that holds the signing secret.")
    events: Annotated[list[Literal["approval", "turn"]], Field(min_length=1)] | None = Field(
        None, description="By default, both."
    )


class Oidc(BaseModel):
    model_config = ConfigDict(extra="forbid")

    issuer: Url
    audience: str
    # The claim that names the tenant. Without one, every token is for the default tenant.
    tenant_claim: str | None = None


class Gateway(BaseModel):
    model_config = ConfigDict(extra="forbid")

    listen: Listen | None = None
    # Where others reach it. Loopback names are always allowed.
    url: Url | None = None
    # With both, it serves TLS itself.
    cert_file: Path | None = None
    key_file: Path | None = None
    hosts: Annotated[list[str], NoDecode, COMMAS] = []
    origins: Annotated[list[Url], NoDecode, COMMAS] = []
    oidc: Oidc | None = None
    # Requests a second, for each caller. Ten seconds' worth may come at once.
    rate: Annotated[float, Field(ge=0.1)] = 100
    streams: Annotated[int, Field(ge=1)] = 2000
    agents: Annotated[list[Path], NoDecode, COMMAS] = []
    notify: list[Notify] = []
    webhook_hosts: Annotated[list[str], NoDecode, COMMAS] = []
    # With {traceId} in it.
    trace_url: Url | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    nats_url: Annotated[str, Field(pattern=r"^(nats|tls)://")] | None = Field(None, repr=False)
    # For TLS: the authority to trust in place of the system's, and a certificate to show.
    nats_ca_file: FilePath | None = None
    nats_cert_file: FilePath | None = None
    nats_key_file: FilePath | None = None
    postgres_url: str | None = Field(None, repr=False)
    # Whether services bring the schema up to date themselves, or wait for `longhaul migrate`.
    migrate: bool = True
    # A folder with a file for each setting that is not to be in a variable.
    secrets_dir: DirectoryPath | None = None
    data: Path | None = None
    tenant: Slug = subjects.DEFAULT_TENANT
    tenants: Annotated[list[Slug], NoDecode, COMMAS] = []
    pools: dict[Slug, Pool] = {}
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda v: str(v).lower())
    ] = "info"
    log_format: Annotated[Literal["text", "json"], BeforeValidator(lambda v: str(v).lower())] = (
        "text"
    )
    ready_file: Path | None = None
    health_listen: Listen | None = None
    trace_content: bool = False

    # The first encrypts; any of them decrypts.
    secret_keys: Annotated[list[Annotated[str, Field(min_length=32)]], NoDecode, COMMAS] = Field(
        [], repr=False
    )
    authority: Authority | None = None
    # The names of the installed extensions to load. By default, all.
    extensions: Annotated[list[str] | None, NoDecode, COMMAS] = None
    hook_seconds: Seconds = 60

    policy: Policy | None = None
    guards: Guards | None = None
    budget: OperatorBudget | None = None
    # For these tenants, each part given here takes the place of that part of `budget`.
    tenant_budgets: dict[Slug, OperatorBudget] = {}
    # The most sessions that a tenant may have on workers at once, and the exceptions to it.
    concurrency: Annotated[int, Field(ge=1, le=limits.SAFE_INTEGER)] | None = None
    tenant_concurrency: dict[Slug, Annotated[int, Field(ge=0, le=limits.SAFE_INTEGER)]] = {}
    # By model, ahead of the price library's.
    prices: dict[str, Price] = {}

    stream_replicas: Annotated[int, Field(ge=1, le=5)] = 1
    stream_bytes: Annotated[int, Field(ge=limits.MIB)] = 256 * limits.MIB
    lease_seconds: Annotated[float, Field(ge=1)] = 6
    command_gap_seconds: Seconds = limits.COMMAND_GAP_SECONDS

    gateway: Gateway = Gateway()
    edge: Edge | None = None
    retention: Retention = Retention()

    payload_store: str | None = Field(None, repr=False)
    payloads_listen: Listen = "127.0.0.1:8070"
    payloads_url: str | None = None
    payloads_internal_url: str | None = None

    worker_name: Annotated[str, Field(min_length=1, max_length=128)] = Field(
        default_factory=socket.gethostname
    )
    host: Annotated[str, Field(min_length=1, max_length=255)] = Field(
        default_factory=socket.gethostname
    )
    pool: Slug = DEFAULT_POOL
    sandbox_id: str | None = None
    slots: Annotated[int, Field(ge=1, le=1000)] = 16
    work_dir: Path | None = None
    allowed_folders: Annotated[list[str], NoDecode, COMMAS] = []
    idle_seconds: Seconds = 60
    silence_seconds: Seconds = 300
    drain_seconds: Seconds = 120
    kept_workspaces: Annotated[int, Field(ge=0)] = 16
    checkpoint_bytes: Annotated[int, Field(ge=1, le=limits.PAYLOAD_BYTES // 2)] = 1024 * limits.MIB
    checkpoint_files: Annotated[int, Field(ge=1)] = 200_000
    checkpoint_ignored: Annotated[list[str], NoDecode, COMMAS] = []

    @property
    def served_tenants(self) -> list[str]:
        return self.tenants or [self.tenant]

    @property
    def known_pools(self) -> dict[str, Pool]:
        return {DEFAULT_POOL: Pool(), **self.pools}

    def concurrency_of(self, tenant: str) -> int | None:
        return self.tenant_concurrency.get(tenant, self.concurrency)

    def required(self, name: str) -> str:
        if (value := getattr(self, name)) is None:
            raise BadSettings(
                f"{name} is not set. Set LONGHAUL_{name.upper()}, or add it to {FILE}."
            )
        return str(value)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        written = _written(env_settings)
        return init_settings, *(InitSettingsSource(cls, each.spelt_for(cls)) for each in written)


def load(**flags: Any) -> Settings:
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        settings = Settings(**given)
    except BadFile as error:
        raise BadSettings(str(error)) from None
    except ValidationError as error:
        fault = spelling.fault_of(error)
        raise _mistake(fault.keys, fault.why, given) from None
    for field, why in _faults(settings):
        raise _mistake(tuple(field.split(".")), why, given)
    return settings


def _written(variables: PydanticBaseSettingsSource) -> tuple[Document, ...]:
    """The first that has a setting wins."""
    first, last = _variables(variables), _file()
    folder = first.value.get("secrets_dir") or last.spelt_for(Settings).get("secrets_dir")
    # A folder that is not there is the field's to report.
    has_secrets = isinstance(folder, str) and Path(folder).is_dir()
    return (first, _secrets(Path(folder)), last) if has_secrets else (first, last)


def _secrets(folder: Path) -> Document:
    """Files with other names are left alone: a mounted secret has its share of them."""
    names = {spelling.fold(name): name for name in Settings.model_fields}
    try:
        paths = {names.get(spelling.fold(each.name), ""): each for each in folder.iterdir()}
    except OSError as error:
        raise BadFile(f"secrets_dir cannot be read: {error.strerror}.") from None
    values = {name: text(path).strip() for name, path in paths.items() if name}
    given = {name: value for name, value in values.items() if value}
    return Document(given, lambda keys: str(paths[str(keys[0])] if keys else folder), split=split)


def _file() -> Document:
    path = finding.find(Path(), FILE.name, finding.holds_rules)
    return toml.read(path) if path else Document({}, lambda _: str(FILE))


def _variables(source: PydanticBaseSettingsSource) -> Document:
    names = {
        name: name[len(_PREFIX) :].lower().split("__")
        for name in sorted(os.environ)
        if name.upper().startswith(_PREFIX) and os.environ[name]
    }

    def place(keys: spelling.Keys) -> str:
        return max(names, key=lambda name: _agreement(names[name], keys))

    for name, (first, *_) in names.items():
        if first not in Settings.model_fields and (meant := _meant(name[len(_PREFIX) :], first)):
            raise BadFile(f"{name} is not a setting; did you mean {_PREFIX}{meant}?")
    try:
        return Document(_stripped(source()), place, split=split)
    except SettingsError as error:
        field = next((each for each in Settings.model_fields if f'"{each}"' in str(error)), "")
        raise BadFile(f"{place((field,))} is not valid JSON.") from None


def _meant(name: str, first: str) -> str | None:
    """Other variables are not settings, such as those that Kubernetes makes for a Service."""
    sections: dict[str, type[BaseModel]] = {
        "authority": Authority,
        "edge": Edge,
        "gateway": Gateway,
        "retention": Retention,
    }
    inner = [f"{outer}__{each}" for outer in sections for each in sections[outer].model_fields]
    # Least of all must it go unnoticed that a rule does not hold.
    if (rule := spelling.near(first, _RULES, 0.8) or first.partition("_")[0]) in _RULES:
        return f"{rule.upper()}__…"
    known = [*Settings.model_fields, *inner]
    meant = spelling.near(name, known, 0.9) or spelling.near(first, known, 0.9)
    return meant and meant.upper()


def _stripped(value: Any) -> Any:
    """A file of variables that was saved with CRLF leaves a CR on each."""
    if isinstance(value, dict):
        return {key: _stripped(each) for key, each in value.items()}
    return value.rstrip("\r") if isinstance(value, str) else value


def _agreement(parts: list[str], keys: spelling.Keys) -> int:
    """How many keys a variable's name spells, or 0 if it spells another."""
    same = [part == str(key) for part, key in zip(parts, keys, strict=False)]
    return len(same) if all(same) else 0


def _faults(settings: Settings) -> Faults:
    if settings.policy:
        from longhaul.core import policy

        for field, why in policy.faults(settings.policy, typed=True):
            yield f"policy.{field}", why
        rules = (settings.policy, settings.guards, settings.budget)
        if (size := sum(len(each.encode()) for each in rules if each)) > _RULES_BYTES:
            yield (
                "policy",
                f"with guards and budget is {size:,} bytes; the most is {_RULES_BYTES:,}",
            )


def _mistake(keys: spelling.Keys, why: str, flags: dict[str, Any]) -> BadSettings:
    if keys[0] in flags:
        return BadSettings(f"The setting {keys[0]} {why}")
    sources = _written(EnvSettingsSource(Settings))
    source = max(sources, key=lambda each: len(each.written(keys)))
    return BadSettings(str(source.mistake(keys, why)))
