"""Finds the one error that a task group's failure comes down to."""


def first_cause(error: Exception) -> Exception:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error
