"""Reads the questions of Claude Code's and Codex's tools for asking, which have one shape."""

from typing import Any

from longhaul_contracts import limits
from longhaul_contracts.events import Option, Question


def numbered(asked: list[dict[str, Any]]) -> list[Question]:
    """Their ids are q1, q2 and so on."""
    return [
        Question(
            id=f"q{number}",
            text=each["question"],
            options=[
                Option(label=option["label"], description=option.get("description") or None)
                for option in each.get("options") or []
            ],
            multi_select=bool(each.get("multiSelect")),
        )
        for number, each in enumerate(asked[: limits.QUESTIONS_PER_REQUEST], 1)
    ]
