"""`longhaul verify`: checks every log, projection and payload."""

import tempfile
from functools import partial

from longhaul.cli import exits
from longhaul.cli.operating import operating
from longhaul.client.asking import patiently
from longhaul.client.payloads import Payloads
from longhaul.log import verify
from longhaul.settings import Settings
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Stored
from longhaul_contracts.subjects import SessionKey

_PATIENCE_SECONDS = 10


async def main(settings: Settings) -> int:
    sessions = events = payloads = damaged = 0
    async with operating(settings) as (db, bus):
        async for finding in verify.verify(db, partial(_fault, Payloads(bus.nats))):
            sessions += 1
            events += finding.events
            payloads += finding.payloads
            damaged += bool(finding.damage)
            for damage in finding.damage:
                print(f"{finding.session.tenant}/{finding.session.token}: {damage}")
    verdict = f"{damaged:,} damaged" if damaged else "no damage"
    print(f"Checked {sessions:,} sessions, {events:,} events and {payloads:,} payloads: {verdict}.")
    return exits.FAILED if damaged else 0


async def _fault(payloads: Payloads, session: SessionKey, stored: Stored) -> str | None:
    try:
        with tempfile.TemporaryFile() as file:
            await patiently(partial(payloads.get_file, session, stored, file), _PATIENCE_SECONDS)
    except Refusal as refusal:
        if refusal.code == Code.UNAVAILABLE:
            raise
        return "is missing" if refusal.code == Code.UNKNOWN_PAYLOAD else "is damaged"
    return None
