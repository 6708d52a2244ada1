"""Finds the messages that Codex writes twice, as an item and as an event, in either order."""

import itertools
import re
from typing import Literal

Role = Literal["user", "assistant", "reasoning"]

# What an item has and the event that repeats it lacks.
_NOT_SHOWN = re.compile(r"\[image\]|<oai-mem-citation>.*|\s+", re.DOTALL)
# The most events that repeat one reply's words before its items come.
_UNPAIRED = 32


class Duplicates:
    def __init__(self) -> None:
        # By role, and by whether they are events: the words that have come only once so far.
        self._unpaired: dict[tuple[Role, bool], list[str]] = {}

    def clear(self, *roles: Role) -> None:
        self._unpaired = {key: each for key, each in self._unpaired.items() if key[0] not in roles}

    def is_repeat(self, role: Role, text: str, is_event: bool) -> bool:
        words = _NOT_SHOWN.sub("", text)
        own = self._unpaired.setdefault((role, is_event), [])
        others = self._unpaired.setdefault((role, not is_event), [])
        if is_event:  # An item of several parts has an event for each.
            for index, item in enumerate(others):
                if words in item:
                    others[index] = item.replace(words, "", 1)
                    return True
            if role == "user" and own[-1:] == [words]:  # A review's request has two events.
                return True
        else:
            for start, end in itertools.combinations(range(len(others) + 1), 2):
                parts = others[start:end]
                if sum(map(len, parts)) == len(words) and "".join(parts) == words:
                    del others[start:end]
                    return True
        own[:] = [*own[1 - _UNPAIRED :], words]
        return False
