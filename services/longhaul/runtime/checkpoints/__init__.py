"""Keeps a session's conversation and workspace in the payload store, and brings them back."""

from longhaul.runtime.checkpoints.errors import CheckpointError, Damaged, Oversize
from longhaul.runtime.checkpoints.exporting import checkout, diff, parts
from longhaul.runtime.checkpoints.manifest import Blobs
from longhaul.runtime.checkpoints.session import Checkpoints
from longhaul.runtime.checkpoints.snapshot import Limits

__all__ = [
    "Blobs",
    "CheckpointError",
    "Checkpoints",
    "Damaged",
    "Limits",
    "Oversize",
    "checkout",
    "diff",
    "parts",
]
