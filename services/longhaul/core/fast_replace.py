"""`dataclasses.replace` at a tenth of its cost, for dataclasses without slots.

Each event copies the state several times, and the standard one sets every field again.
"""

from typing import TYPE_CHECKING

__all__ = ["replace"]

if TYPE_CHECKING:
    from dataclasses import replace  # mypy checks its fields and their types.
else:

    def replace(old, /, **changes):
        new = object.__new__(type(old))
        object.__setattr__(new, "__dict__", old.__dict__ | changes)
        return new
