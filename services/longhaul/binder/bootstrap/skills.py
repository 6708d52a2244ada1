"""Checks the skills that a bootstrap names, and gives a fork its own copy of its parent's."""

import asyncio
import io

from longhaul.agent_files.skills import from_archive
from longhaul.transport.payloads import InheritedPayloads, SessionPayloads
from longhaul.transport.skill_archive import ARCHIVE_BYTES, BadSkill
from longhaul_contracts import limits
from longhaul_contracts.bootstrap import BootstrapBody
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey


async def admit(body: BootstrapBody, own: SessionPayloads) -> None:
    if not (stored := body.skills):
        return
    file = io.BytesIO()
    try:
        if stored.byte_size > ARCHIVE_BYTES:
            raise BadSkill(f"is over {ARCHIVE_BYTES // limits.MIB} MiB")
        if body.fork_from:
            key = SessionKey.of(own.session.tenant, body.fork_from.session_id)
            parent = SessionPayloads(own.payloads, key, own.patience_seconds)
            await InheritedPayloads(parent, own).get(stored, file)
            await own.put(file)
        else:
            await own.get(stored, file)
        await asyncio.to_thread(from_archive, file.getvalue())
    except BadSkill as error:
        raise Refusal(Code.ADMISSION_REJECTED, f"body.skills: {error}") from None
    except Refusal as refusal:
        if refusal.code == Code.UNAVAILABLE:
            raise
        raise Refusal(Code.ADMISSION_REJECTED, f"body.skills: {refusal.detail}") from None
