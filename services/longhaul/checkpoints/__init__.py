"""Keeps a session's conversation and workspace in the payload store, and brings them back."""

from longhaul.checkpoints.errors import CheckpointError, Damaged, Oversize
from longhaul.checkpoints.exporting import checkout, diff, parts
from longhaul.checkpoints.manifest import Blobs
from longhaul.checkpoints.session import Checkpoints
from longhaul.checkpoints.snapshot import Limits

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
