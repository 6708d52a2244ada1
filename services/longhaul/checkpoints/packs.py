"""A pack: the payload in which chunks are stored, one after another."""

import io
import os

from longhaul_contracts.limits import MIB

# Once a pack has this much, the next chunks go in another.
PACK_BYTES = 8 * MIB

_SALT_BYTES = 16


def start_pack() -> io.BytesIO:
    """It starts with random bytes, so that it cannot be mistaken for one that is being removed."""
    pack = io.BytesIO()
    pack.write(os.urandom(_SALT_BYTES))
    return pack
