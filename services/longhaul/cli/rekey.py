"""`longhaul rekey`: every stored credential, encrypted again under the first key."""

from longhaul.cli import exits
from longhaul.cli.operating import operating
from longhaul.log import credentials
from longhaul.sealing import Keyring
from longhaul.settings import BadSettings, Settings


async def main(settings: Settings) -> int:
    async with operating(settings) as (db, bus):
        if not (keyring := Keyring(bus.settings.secret_keys)):
            raise BadSettings("secret_keys is not set. List the new key first, then the old ones.")
        done, unreadable = await credentials.rekey(db, keyring)
    print(f"Encrypted {done:,} credentials under the first key.")
    if unreadable:
        print(
            f"No key opens {unreadable:,} others. Add their key to secret_keys, and run it again."
        )
    return exits.FAILED if unreadable else 0
