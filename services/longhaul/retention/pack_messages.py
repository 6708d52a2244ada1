"""The journal's request that the payload service remove packs. No worker may publish it."""

from longhaul_contracts.model import Model, Sha256

REMOVE = "longhaul._worker.store.remove-packs"


class Remove(Model):
    tenant: str
    hashes: list[Sha256]


class Removed(Model):
    # Those that it got to, in a few seconds.
    hashes: list[Sha256]
    # False for an extension's store that only ever grows. It has then passed over them all.
    is_able: bool
