"""How long a provider waits before it has its agent ask a failing model again."""

import random

_FIRST_SECONDS = 1
_MOST_SECONDS = 60


def seconds(failures: int) -> float:
    """Exponential, with jitter, so that sessions which failed together do not return together."""
    ceiling = min(_FIRST_SECONDS * 2.0 ** min(failures - 1, 10), _MOST_SECONDS)
    return random.uniform(ceiling / 2, ceiling)
