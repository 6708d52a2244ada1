"""`longhaul rekey`: encrypts every credential, sign-in and data key again, under the first key."""

import psutil

from longhaul.cli import exits, installations
from longhaul.cli.operator_connection import connect_as_operator
from longhaul.encryption import data_keyring
from longhaul.log import credentials
from longhaul.settings import BadSettings, Settings
from longhaul.stack.address import running_stack
from longhaul.stack.data_folder import secret_keys


async def main(settings: Settings) -> int:
    _check_stack_has_the_keys(settings)
    async with connect_as_operator(settings) as (db, bus):
        if not (keys := bus.settings.secret_keys):
            raise BadSettings("secret_keys is not set. List the new key first, then the old ones.")
        done, unreadable = await credentials.rekey(db, data_keyring(keys))
    print(f"Encrypted {done:,} credentials under the first key.")
    if unreadable:
        print(
            f"No key opens {unreadable:,} others. Add their key to secret_keys, and run it again."
        )
    return exits.FAILED if unreadable else 0


def _check_stack_has_the_keys(settings: Settings) -> None:
    data = installations.data_dir(settings)
    if not installations.is_remote(settings) and (stack := running_stack(data)):
        in_use = psutil.Process(stack.pids["control"]).environ().get("LONGHAUL_SECRET_KEYS")
        if in_use != ",".join(secret_keys(data)):
            raise exits.Failure("The running stack has other keys than secret.keys. Restart it.")
