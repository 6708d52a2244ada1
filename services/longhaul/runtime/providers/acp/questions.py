"""Asks the user to fill in the form of an ACP elicitation, as one question for each field."""

import json
from typing import Any

from longhaul.extensions.agents import Denied, Turn
from longhaul.runtime.providers.jsonrpc import Json
from longhaul_contracts import limits
from longhaul_contracts.events import Option, Question

_DECLINED = {"action": "decline"}


async def elicit(turn: Turn, call_id: str, params: Json) -> Json:
    match params:
        case {"mode": "form", "message": str(text), "requestedSchema": {"properties": dict(form)}}:
            fields = {name: each for name, each in form.items() if isinstance(each, dict)}
        case _:
            return _DECLINED
    if not 1 <= len(fields) <= limits.QUESTIONS_PER_REQUEST:
        return _DECLINED
    asked = {
        name: _question(f"q{number}", text, name if len(fields) > 1 else "", field)
        for number, (name, field) in enumerate(fields.items(), 1)
    }
    reply = await turn.ask(call_id, list(asked.values()))
    if isinstance(reply, Denied):
        return _DECLINED
    try:
        content = {
            name: _value(fields[name], answers)
            for name, question in asked.items()
            if (answers := reply.answers.get(question.id))
        }
    except ValueError:
        return _DECLINED
    return {"action": "accept", "content": content}


def _question(question_id: str, message: str, name: str, field: Json) -> Question:
    label = field.get("description") or field.get("title") or name
    return Question(
        id=question_id,
        text=f"{message}\n{label}" if label and label != message else message,
        options=[Option(label=each) for each in _choices(field)],
        multi_select=field.get("type") == "array",
    )


def _choices(field: Json) -> dict[str, Any]:
    """Each label, and the value that it stands for."""
    match field:
        case {"type": "boolean"}:
            return {"yes": True, "no": False}
        case {"items": dict(items)}:
            return _choices(items)
        case {"enum": list(values)}:
            return {str(each): each for each in values}
        case {"oneOf": list(titled)} | {"anyOf": list(titled)}:
            whole = (each for each in titled if isinstance(each, dict) and "const" in each)
            return {str(each.get("title") or each["const"]): each["const"] for each in whole}
    return {}


def _value(field: Json, answers: list[str]) -> Any:
    choices = _choices(field)
    values = [choices.get(each, each) for each in answers]
    match field.get("type"), values[0]:
        case "array", _:
            return values
        case "integer", value:
            return int(str(value))
        case "number", value:
            return json.loads(json.dumps(float(str(value)), allow_nan=False))
        case "boolean", str():
            raise ValueError("It is neither yes nor no.")
    return values[0]
