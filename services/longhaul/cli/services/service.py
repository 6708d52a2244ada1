"""`longhaul service status` and `uninstall`, and which service a command means."""

import os
import re
import sys
from pathlib import Path

from longhaul.cli import exits
from longhaul.cli.terminal import plain, print_json
from longhaul.pack import Packed
from longhaul.settings import Settings
from longhaul.stack import StackError
from longhaul.stack.address import running_stack
from longhaul.stack.init_system import MARK, InitSystem
from longhaul.stack.launchd import Launchd
from longhaul.stack.systemd import Systemd

# Under which a service of the machine has its files.
ROOT = Path("/")
_NOT_INSTALLED = "{} is not installed: there is no {}."


async def status(
    settings: Settings,
    name: str | None,
    system: bool,
    init: str | None,
    packed: Packed | None,
    as_json: bool,
) -> int:
    service = init_system(name := named(name, packed), system, init)
    if is_installed(service):
        return _status(name, service, as_json)
    if as_json:
        print_json({"name": name, "installed": False, "running": False})
    else:
        print(plain(_NOT_INSTALLED.format(name, service.unit)))
    return exits.FAILED


async def uninstall(
    settings: Settings, name: str | None, system: bool, init: str | None, packed: Packed | None
) -> int:
    service = init_system(name := named(name, packed), system, init)
    if not is_installed(service):
        print(plain(_NOT_INSTALLED.format(name, service.unit)))
        return 0
    need_root(system)
    data = service.status().data
    service.stop()
    service.remove()
    print(plain(f"Removed {name}. Its data stays in {data}, and its keys in {service.env_file}."))
    return 0


def named(name: str | None, packed: Packed | None) -> str:
    if name is None:
        return packed.installation if packed else "longhaul"
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        why = "--name takes up to 100 letters, digits, dots, hyphens and underscores."
        raise exits.Failure(why, exits.USAGE)
    return name.removesuffix(".service")


def init_system(name: str, system: bool, init: str | None) -> InitSystem:
    if (init or sys.platform) in ("launchd", "darwin"):
        return Launchd(name, system, (ROOT if system else Path.home()) / "Library")
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return Systemd(name, system, ROOT / "etc" if system else own)


def is_installed(service: InitSystem) -> bool:
    if (exists := service.unit.exists()) and MARK.encode() not in service.unit.read_bytes():
        why = "was not written by this longhaul, and is left alone. Choose another --name"
        raise exits.Failure(f"{service.unit} {why}.")
    return exists


def need_root(system: bool) -> None:
    if system and os.geteuid():
        raise exits.Failure("--system needs root. Use sudo -E, which keeps your variables.")


def _status(name: str, service: InitSystem, as_json: bool) -> int:
    standing = service.status()
    try:
        address = running_stack(standing.data) if standing.running else None
        ready: bool | None = address is not None
    except StackError:  # The folder is another user's.
        address = ready = None
    facts = {
        "state": standing.state,
        "ready": ready,
        "pid": standing.pid,
        "lastExit": standing.last_exit,
        "httpUrl": address and address.http_url,
        "data": str(standing.data),
        "unit": str(service.unit),
        "variables": str(service.env_file),
        "logs": service.logs(standing.data),
    }
    known = {key: value for key, value in facts.items() if value is not None}
    if as_json:
        print_json({"name": name, "installed": True, "running": standing.running, **known})
    else:
        print(plain("\n".join([name, *(f"  {key:10}{value}" for key, value in known.items())])))
        if standing.last_exit == exits.BAD_CONFIGURATION and not standing.running:
            print("Its configuration is bad, so it is not restarted. The logs say why.")
    return 0 if standing.running else exits.FAILED
