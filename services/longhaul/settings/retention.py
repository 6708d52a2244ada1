"""How long sessions and unreferenced payloads are kept."""

from pydantic import BaseModel, ConfigDict


class Retention(BaseModel):
    model_config = ConfigDict(extra="forbid")
