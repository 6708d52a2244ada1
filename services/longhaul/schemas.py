"""Checks a prompt's `outputSchema`, and a turn's output against it."""

from typing import Any

import jsonschema_rs


def validator(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    """Raises `ValueError` for a bad schema. It fetches nothing, and no pattern backtracks."""
    try:
        return jsonschema_rs.validator_for(
            schema, retriever=_refuse, pattern_options=jsonschema_rs.RegexOptions()
        )
    except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(error.message) from None


def _refuse(uri: str) -> Any:
    raise ValueError("a $ref must point within the schema")
