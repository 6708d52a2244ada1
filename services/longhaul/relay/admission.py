"""Decides whose upgrade is admitted, and saves enough that a restart admits nobody else."""

import hashlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from longhaul.authority import Claims, Issuer, denied
from longhaul.settings import BadSettings
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Model


class _SavedState(Model):
    sandbox: str
    session: str | None = None
    # Whether longhaul has admitted that session's bootstrap, after which there is no other.
    bound: bool = False
    generation: int = 0
    # The hash of each `jti` that could still be in time, and until when.
    used: dict[str, int] = {}  # noqa: RUF012


class Admission:
    def __init__(self, issuer: Issuer, sandbox: str, path: Path) -> None:
        self.sandbox = sandbox
        self._issuer = issuer
        self._path = path
        self._state = _SavedState(sandbox=sandbox)
        try:
            kept = _SavedState.model_validate_json(path.read_bytes()) if path.exists() else None
            # One of another sandbox came with a disk image, and none of its tokens is good here.
            self._keep(kept if kept and kept.sandbox == sandbox else self._state)
        except (OSError, ValidationError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged"
            code = Code.SUPERVISOR_PERSISTENCE_FAILED
            raise BadSettings(f"--state {path} cannot be used: {why} ({code})") from None

    @property
    def session(self) -> str | None:
        return self._state.session if self._state.bound else None

    def admit(self, headers: Mapping[str, str]) -> Claims:
        """Uses the token up. `headers` have lowercase names."""
        claims, state, now = self._issuer.claims(headers), self._state, time.time()
        if not claims.is_timely(now):
            raise denied("unverified")
        attempt = hashlib.sha256(claims.jti.lower().encode()).hexdigest()
        if (
            attempt in state.used
            or claims.provider_sandbox_id != self.sandbox
            # Each becomes a line among a NATS message's headers.
            or not all(each.isprintable() for each in claims.context.values())
        ):
            raise denied("context-mismatch")
        if claims.session_id != state.session:
            if state.bound:
                raise Refusal(Code.SESSION_CONFLICT, "sessionId: this socket serves another")
        elif claims.connection_generation < state.generation:
            detail = f"connectionGeneration: {state.generation} has been seen already"
            raise Refusal(Code.STALE_GENERATION, detail)
        used = {each: until for each, until in state.used.items() if until > now}
        changes = {
            "session": claims.session_id,
            "generation": claims.connection_generation,
            "used": used | {attempt: claims.good_until},
        }
        self._keep(state.model_copy(update=changes))
        return claims

    def bind(self) -> None:
        if not self._state.bound:
            self._keep(self._state.model_copy(update={"bound": True}))

    def _keep(self, state: _SavedState) -> None:
        """On the loop, so that no second upgrade is judged between a check and its record."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        temporary = self._path.with_name(f"{self._path.name}.new")
        with temporary.open("wb") as file:
            file.write(state.encode())
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(self._path)
        self._state = state
