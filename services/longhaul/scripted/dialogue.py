"""Decides what the scripted model does next, from the conversation alone.

It keeps nothing between requests, because a conversation may go on with another worker's model.
Each call's id names its script and its position, so the calls made so far say where the play is.
"""

import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from longhaul.scripted import script
from longhaul.scripted.script import Ask, Fail, Rpc, Say, Shell, Sleep, Spend, Think, Tool

_CALL_ID = re.compile(r"_(\d{1,9})_(\d{1,18})_[0-9a-f]{16}$")


@dataclass(frozen=True)
class Prompted:
    text: str


@dataclass(frozen=True)
class Steered:
    text: str


@dataclass(frozen=True)
class Returned:
    """A call ended. For a question, `output` is the answer."""

    call_id: str
    output: str


@dataclass(frozen=True)
class Ended:
    """The model replied without a call, so it had played all there was."""


@dataclass(frozen=True)
class Call:
    # An API puts its own prefix before this.
    id_suffix: str
    step: Shell | Tool | Ask


Entry = Prompted | Steered | Returned | Ended
Move = Say | Think | Sleep | Spend | Fail | Call


def reply(conversation: Sequence[Entry]) -> Iterator[Move]:
    """The moves of one reply. It ends at a call, a failure or the end of the script."""
    texts: list[str] = []
    # The next position of each unfinished script: the prompt's is number 0, its steers follow.
    positions: dict[int, int] = {}
    last: tuple[int, int, str] | None = None
    for entry in conversation:
        match entry:
            case Prompted():
                texts, positions, last = [entry.text], {0: 0}, None
            case Ended():
                positions, last = {}, None
            case Steered():
                positions[len(texts)] = 0
                texts.append(entry.text)
            case Returned() if found := _CALL_ID.search(entry.call_id):
                number, position = map(int, found.groups())
                if number in positions:
                    order = _in_playing_order(positions)
                    positions = {each: positions[each] for each in order[order.index(number) :]}
                    positions[number] = position + 1
                    last = number, position, entry.output
    try:
        if last and _is_question(texts[last[0]], last[1]):
            yield Say(say=last[2])
        for number in _in_playing_order(positions):
            for position, step in script.parse(texts[number]).played(positions[number]):
                match step:
                    case Shell() | Tool() | Ask():
                        yield Call(f"_{number}_{position}_{secrets.token_hex(8)}", step)
                        return
                    case Rpc():
                        yield Fail(fail="Only the scripted provider plays rpc steps.")
                        return
                    case Fail():
                        yield step
                        return
                yield step
    except script.ScriptError as error:
        yield Fail(fail=str(error))


def _in_playing_order(positions: dict[int, int]) -> list[int]:
    """Steers as they came, then the rest of the prompt's script."""
    return sorted(positions, key=lambda number: (number == 0, number))


def _is_question(text: str, position: int) -> bool:
    return isinstance(next(script.parse(text).played(position), (0, None))[1], Ask)
