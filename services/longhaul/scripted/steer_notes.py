"""How a steer is shown to a model in mid-turn, and how the scripted model finds it again."""

import json
import re

_LEAD = "The user sent this while you were working. Take it into account, then go on: "
_SHOWN = re.compile(re.escape(_LEAD) + r'("(?:[^"\\\0-\x1f]|\\["\\/bfnrt]|\\u[0-9a-f]{4})*")')


def show(text: str, speaker: str | None) -> str:
    # Quoted, and with no tags, so that no text can end the reminder that carries it.
    quoted = json.dumps(text, ensure_ascii=False).replace("</", "<\\/")
    return f"{speaker}\n{_LEAD}{quoted}" if speaker else f"{_LEAD}{quoted}"


def is_steer(text: str) -> bool:
    """Whether a message is one steer, as `show` words it."""
    return bool(_SHOWN.fullmatch(text.rstrip().rpartition("\n")[2]))


def find(shown: str) -> list[str]:
    return [json.loads(quoted) for quoted in _SHOWN.findall(shown)]
