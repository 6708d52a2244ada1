"""Makes files, and the folders that name them, outlast a power cut."""

import os
from pathlib import Path


def fsync_paths(*paths: Path) -> None:
    """In this order. It blocks."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
