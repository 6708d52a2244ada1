"""Loads the settings and extensions by which a binder checks bootstraps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from longhaul.binder.bootstrap.authority import Authority
from longhaul.encryption import Keyring
from longhaul.extensions import Extension, loader
from longhaul.settings import Pool, Price, Settings


@dataclass(frozen=True)
class BinderConfig:
    pools: Mapping[str, Pool]
    keyring: Keyring
    authority: Authority | None = None
    extensions: list[Extension] = field(default_factory=list)
    prices: Mapping[str, Price] = field(default_factory=dict)

    @classmethod
    def load(cls, settings: Settings) -> Self:
        authority = Authority(settings.authority) if settings.authority else None
        keyring = Keyring(settings.secret_keys)
        return cls(settings.known_pools, keyring, authority, loader.load(settings), settings.prices)
