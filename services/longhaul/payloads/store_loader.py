"""Opens the store that `payload_store` names."""

from longhaul.extensions import loader
from longhaul.extensions.interface import PayloadStore
from longhaul.payloads.store import Store
from longhaul.settings import BadSettings, Settings
from longhaul_contracts.errors import Refusal


async def open_store(settings: Settings) -> tuple[PayloadStore, bytes]:
    """The store of the first extension that gives one, or else longhaul's; and its grant key."""
    location = settings.required("payload_store")
    for extension in loader.load(settings):
        try:
            with loader.blamed(loader.name_of(extension.payload_store)):
                store = extension.payload_store(location)
            if store is not None:
                name = loader.name_of(store.grant_key)
                return store, await loader.guarded(name, store.grant_key, settings.hook_seconds)
        except Refusal as refusal:
            raise BadSettings(f"payload_store cannot be opened: {refusal}") from None
    store = Store(location)
    return store, await store.grant_key()
