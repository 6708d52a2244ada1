"""How workers agree on who builds a prepared environment. Products have no use for it.

A prepared environment is what one run of a repository's `setup` changed, kept for the tenant's
other sessions under a key that stands for all that went into the run.
"""

from typing import Literal

from longhaul_contracts.model import Count, Id, Model, Sha256
from longhaul_contracts.subjects import SessionKey

CLAIM = "longhaul._worker.environment-claim"
REPORT = "longhaul._worker.environment-report"

# A builder that has not reported for this long has lost its claim.
CLAIM_SECONDS = 30
# After so many failed builds, those that waited through them run `setup` side by side.
FAILURES_WAITED_OUT = 2


class Prepared(Model):
    id: Id
    # The layer's top chunk, and the id of the data key that it is under.
    root: Sha256
    data_key: str | None = None
    # The folders that it was built in, which its files may name.
    home: str
    workspace: str
    # The keys that it changed in the repository's git config, each with all its values.
    git_config: dict[str, list[str]]


class Claim(Model):
    """Asks for the environment, or else for the sole right to build it. Waiting is asking again."""

    lease: Id
    session: SessionKey
    key: Sha256
    # Shared by the environments of one setup, of which only the latest few are kept.
    family: Sha256
    # The id of one that turned out to be of no use.
    rejected: Id | None = None


class Claimed(Model):
    """With neither an environment nor the right to build it, another session is building it."""

    prepared: Prepared | None = None
    is_builder: bool
    # How many builds of this key have failed so far.
    failures: Count


Status = Literal["building", "built", "failed", "unshareable", "stopped"]


class Report(Model):
    """Any status but `building` ends the claim. A session with no claim may report `built` too."""

    lease: Id
    session: SessionKey
    key: Sha256
    status: Status
    prepared: Prepared | None = None


class Reported(Model):
    pass
