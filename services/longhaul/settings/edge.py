"""How an edge installation reaches the one that manages it."""

from pydantic import BaseModel, ConfigDict


class Edge(BaseModel):
    model_config = ConfigDict(extra="forbid")
