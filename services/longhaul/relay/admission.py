"""Decides whose upgrade is let in, and remembers enough that a restart lets in nobody else."""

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


class _Memory(Model):
    sandbox: str
    session: str | None = None
    # Whether longhaul has admitted that session's bootstrap, after which there is no other.
    bound: bool = False
    generation: int = 0
    # The hash of each `jti` that could still be in time, and until when.
    used: dict[str, int] = {}  # noqa: RUF012


class Door:
    def __init__(self, issuer: Issuer, sandbox: str, path: Path) -> None:
        self.sandbox = sandbox
        self._issuer = issuer
        self._path = path
        self._memory = _Memory(sandbox=sandbox)
        try:
            kept = _Memory.model_validate_json(path.read_bytes()) if path.exists() else None
            # One of another sandbox came with a disk image, and none of its tokens is good here.
            self._keep(kept if kept and kept.sandbox == sandbox else self._memory)
        except (OSError, ValidationError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged"
            code = Code.SUPERVISOR_PERSISTENCE_FAILED
            raise BadSettings(f"--state {path} cannot be used: {why} ({code})") from None

    @property
    def session(self) -> str | None:
        return self._memory.session if self._memory.bound else None

    def admit(self, headers: Mapping[str, str]) -> Claims:
        """Uses the token up. `headers` have lowercase names."""
        claims, memory, now = self._issuer.claims(headers), self._memory, time.time()
        if not claims.is_timely(now):
            raise denied("unverified")
        attempt = hashlib.sha256(claims.jti.lower().encode()).hexdigest()
        if (
            attempt in memory.used
            or claims.provider_sandbox_id != self.sandbox
            # Each becomes a line among a NATS message's headers.
            or not all(each.isprintable() for each in claims.context.values())
        ):
            raise denied("context-mismatch")
        if claims.session_id != memory.session:
            if memory.bound:
                raise Refusal(Code.SESSION_CONFLICT, "sessionId: this socket serves another")
        elif claims.connection_generation < memory.generation:
            detail = f"connectionGeneration: {memory.generation} has been seen already"
            raise Refusal(Code.STALE_GENERATION, detail)
        used = {each: until for each, until in memory.used.items() if until > now}
        changes = {
            "session": claims.session_id,
            "generation": claims.connection_generation,
            "used": used | {attempt: claims.good_until},
        }
        self._keep(memory.model_copy(update=changes))
        return claims

    def bind(self) -> None:
        if not self._memory.bound:
            self._keep(self._memory.model_copy(update={"bound": True}))

    def _keep(self, memory: _Memory) -> None:
        """On the loop, so that no second upgrade is judged between a check and its record."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(f"{self._path.name}.new")
        with draft.open("wb") as file:
            file.write(memory.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        self._memory = memory
