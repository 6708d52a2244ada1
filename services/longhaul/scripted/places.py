"""Reads, from the ids in a turn's log, where each of its scripts goes on.

The id of a message or call holds its script's key and its step's position.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping

from longhaul.scripted import script

_PLACE = re.compile(r"([0-9a-f]{16})-(\d{1,18})")


def key(*identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]


def name(script_key: str, position: int) -> str:
    return f"{script_key}-{position}"


def of(item_id: str) -> tuple[str, int] | None:
    return (found[1], int(found[2])) if (found := _PLACE.search(item_id)) else None


def last(ids: Iterable[str]) -> dict[str, int]:
    """Each script's last position among these ids. The script that was last comes last."""
    positions: dict[str, int] = {}
    for script_key, position in filter(None, map(of, ids)):
        positions[script_key] = max(position, positions.pop(script_key, 0))
    return positions


def remaining(
    texts: Mapping[str, str], started: Iterable[str], waiting: Iterable[str]
) -> dict[str, int]:
    """The scripts left to play, in order, with their next positions.

    `texts` holds the prompt and then the steers that the turn has served, by key.
    """
    prompt, *steers = texts
    positions = {each: at + 1 for each, at in last(started).items() if each in texts}
    current = next(reversed(positions), prompt)
    waited = [each for each in last(waiting).items() if each[0] in texts]
    if waited and waited[-1][1] >= positions.get(waited[-1][0], 0):
        current, position = waited[-1]
    else:
        position = positions.get(current, 0)
        # A pause leaves nothing in the log, so one that comes next counts as started.
        position += isinstance(script.parse(texts[current]).at(position), script.Sleep)
    positions[current] = position
    # A steer is over once a step of another script has followed it.
    while any(steer in positions for steer in steers) and steers[0] != current:
        del steers[0]
    return {each: positions.get(each, 0) for each in (*steers, prompt)}
