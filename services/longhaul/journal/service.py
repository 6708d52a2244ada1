"""Puts the journal's handlers on their subjects."""

import logging
from collections.abc import Callable
from functools import partial

from nats.aio.msg import Msg

from longhaul.bus.connection import Bus, Encoded
from longhaul.encryption import Keyring, data_keyring
from longhaul.journal import (
    chunks,
    entitlements,
    environments,
    memory,
    operator_rules,
    reports,
    secrets,
    sign_ins,
)
from longhaul.journal.leases import Leases
from longhaul.journal.queries.dispatch import Reads
from longhaul.log.database import Database
from longhaul.log.writer import Writer
from longhaul.retention import messages, payload_gc
from longhaul.transport.payloads import Payloads
from longhaul_contracts import chunks as chunk_subjects
from longhaul_contracts import work

_QUEUE = "journal"
_REPORTS_AT_ONCE = 256
_REQUESTS_AT_ONCE = 16
_PACKS_AT_ONCE = 3

_logger = logging.getLogger(__name__)


async def start(
    bus: Bus,
    db: Database,
    writer: Writer,
    lease_bus: Bus,
    leases: Leases,
    on_deletion: Callable[[], None],
) -> None:
    settings = bus.settings
    for name, tenants in (
        ("tenant_budgets", settings.tenant_budgets.keys()),
        ("tenant_concurrency", settings.tenant_concurrency.keys()),
        ("tenant_quota_bytes", settings.tenant_quota_bytes.keys()),
        ("retention.tenant_days", settings.retention.tenant_days.keys()),
    ):
        for tenant in tenants - set(settings.served_tenants):
            _logger.warning("%s names %s, which is not a tenant that is served", name, tenant)
    if not settings.secret_keys:
        _logger.warning(
            "secret_keys is not set, so the key that encrypts checkpoints' ignored files and homes "
            "lies unprotected in Postgres"
        )
    reads = Reads(bus, db, on_deletion)
    record = reports.Reports(
        db, writer, Payloads(bus.nats), operator_rules.by_tenant(bus.settings)
    ).record
    serve = partial(bus.serve, queue=_QUEUE, at_once=_REQUESTS_AT_ONCE)
    await lease_bus.serve(work.RENEW, leases.renew, queue=_QUEUE, at_once=_REQUESTS_AT_ONCE)
    await serve(work.CLAIM, leases.claim)
    await serve(work.REPORT, record, at_once=_REPORTS_AT_ONCE)
    await serve(work.READ, reads.read_for_worker)
    await serve(work.RESULT, partial(secrets.outcome, db))
    keyring = Keyring(bus.settings.secret_keys)
    await serve(work.CREDENTIALS, partial(secrets.sealed_credentials, db, keyring))
    await serve(chunk_subjects.LACKING, partial(chunks.lacking, db, settings))
    # Each waits for its tenant's lock, and together they must not take all of the pool.
    await serve(chunk_subjects.ADD, partial(chunks.add, db), at_once=_PACKS_AT_ONCE)
    await serve(chunk_subjects.FIND, partial(chunks.find_for_worker, db))
    await serve(chunk_subjects.DAMAGED, partial(chunks.mark_damaged, db), at_once=1)
    await serve(
        chunk_subjects.KEYS, partial(chunks.sealed_keys, db, data_keyring(settings.secret_keys))
    )
    await serve(work.SIGN_IN, partial(sign_ins.sealed_tokens, bus, db))
    await serve(work.JOB_ENDED, partial(sign_ins.collect, bus, db))
    await environments.serve(bus, db, _QUEUE)
    await memory.serve(bus, db, _QUEUE)
    await serve(messages.NEEDS, partial(entitlements.needs, db))
    await serve(messages.BEGIN, partial(payload_gc.begin, db))
    await serve(messages.SIFT, partial(payload_gc.sift, db, Payloads(bus.nats)))
    await serve(messages.END, partial(payload_gc.end, db))

    async def query(message: Msg) -> Encoded:
        _, tenant, _, name = message.subject.split(".")
        return await reads.query(tenant, name, message.data)

    for tenant in bus.settings.served_tenants:
        await serve(f"longhaul.{tenant}.replay.*", reads.replay)
        await serve(f"longhaul.{tenant}.query.*", query)
