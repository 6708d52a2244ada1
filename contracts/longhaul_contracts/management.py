"""What the queries about an agent's program take and give."""

from longhaul_contracts.model import Model

QUERIES: dict[str, tuple[type[Model], type[Model]]] = {}
