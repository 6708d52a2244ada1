"""`longhaul service install`: checks what `up` would be given, writes the unit and starts it."""

import math
import os
import pwd
import re
import shlex
import sys
from collections.abc import Collection
from pathlib import Path

from longhaul import settings as configuration
from longhaul.cli import exits
from longhaul.cli.services import up
from longhaul.cli.services.service import init_system, is_installed, named, need_root
from longhaul.cli.terminal import plain
from longhaul.gateway.catalog import Catalog
from longhaul.pack import Packed
from longhaul.settings import Settings
from longhaul.settings.variables import MODEL_KEYS, clouds_in
from longhaul.stack import env_file, local, postgres
from longhaul.stack.address import default_data_dir, running_stack
from longhaul.stack.data_folder import create_folder
from longhaul.stack.init_system import InitSystem, Service
from longhaul.stack.launchd import Launchd

_NATS_STOP_SECONDS = 15
_PASSED_ON = re.compile(
    r"(LONGHAUL|OTEL)_\w+|(HTTPS?|NO)_PROXY|SSL_CERT_(FILE|DIR)|PATH|LANG", re.IGNORECASE | re.ASCII
)
# What `up` prints for its clients, and what the unit says itself.
_NOT_HANDED_ON = re.compile(
    r"LONGHAUL_((NATS|POSTGRES|HTTP)_URL|TOKEN|DATA|DRAIN_SECONDS)", re.IGNORECASE
)


async def main(
    settings: Settings,
    flags: list[str],
    agents: list[Path],
    variables: list[str],
    user: str | None,
    only_print: bool,
    name: str | None,
    system: bool,
    init: str | None,
    packed: Packed | None,
) -> int:
    target = init_system(name := named(name, packed), system, init)
    account = _account(user, system)
    if not only_print:
        need_root(system)
    # Installing again, from a shell that lacks the keys, keeps those that the service has.
    kept = env_file.read(target.env_file) if os.access(target.env_file, os.R_OK) else {}
    os.environ.update({**kept, **os.environ})
    settings = configuration.load(data=settings.data)
    served = [*settings.gateway.agents, *agents, *([packed.folder] if packed else ())]
    gateway = settings.gateway.model_copy(update={"agents": served})
    catalog = up.check_files(settings.model_copy(update={"gateway": gateway}))
    names = {*kept, *_variables(settings, catalog, variables)}

    share = Path(account.pw_dir, ".local", "share") if account else default_data_dir().parent
    data = (settings.data or share / name).expanduser().absolute()
    program = packed.serve if packed else [sys.executable, "-P", "-m", "longhaul", "up"]
    waits = (local.HANDOVER_SECONDS, local.STOP_SECONDS, postgres.STOP_SECONDS, _NATS_STOP_SECONDS)
    service = Service(
        argv=[*program, f"--data={data}", *flags, *(f"--agent={a.absolute()}" for a in agents)],
        folder=Path.cwd(),
        data=data,
        env={"LONGHAUL_DRAIN_SECONDS": f"{settings.drain_seconds:g}"},
        stop_seconds=math.ceil(settings.drain_seconds + sum(waits)),
        user=account.pw_name if account else None,
    )
    unit = target.render(service)
    "".join([unit, *(os.environ[each] for each in names)]).encode()  # Raises unless it is UTF-8.
    if only_print:
        print(unit, end="")
        return 0
    _write(target, service, unit, names, account)
    caveat = target.start(service)
    _announce(name, target, service, names, caveat, packed)
    return 0


def _account(user: str | None, system: bool) -> pwd.struct_passwd | None:
    if not system:
        if user is not None:
            raise exits.Failure("--user goes with --system.", exits.USAGE)
        return None
    if not (user := user or os.environ.get("SUDO_USER")):
        raise exits.Failure("--system needs --user NAME: agents run as that user.", exits.USAGE)
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise exits.Failure(f"--user: there is no user {user!r}.", exits.USAGE) from None


def _variables(settings: Settings, catalog: Catalog, asked: list[str]) -> set[str]:
    for name in asked:
        if not re.fullmatch(env_file.NAME, name):  # Not quoted, since it may be NAME=secret.
            raise exits.Failure("--env takes a variable's name alone.", exits.USAGE)
        if name not in os.environ:
            raise exits.Failure(f"--env {name}: that variable is not set.", exits.USAGE)
    wanted = {*asked, *catalog.secrets, *filter(_PASSED_ON.fullmatch, os.environ)}
    for pool in settings.known_pools.values():
        wanted.update(pool.inherited(settings.payload_store))
    return {each for each in wanted & os.environ.keys() if not _NOT_HANDED_ON.fullmatch(each)}


def _write(
    target: InitSystem,
    service: Service,
    unit: str,
    names: Collection[str],
    account: pwd.struct_passwd | None,
) -> None:
    was_installed = is_installed(target)
    ours = was_installed and (old := target.status()).running and old.data == service.data
    if not ours and running_stack(service.data):
        raise exits.Failure(f"A stack is running on {service.data}. Stop it, or use --data.")
    missing = [each for each in (service.data, *service.data.parents) if not each.exists()]
    if missing:
        create_folder(service.data)
        missing += service.data.iterdir()
    for folder in (target.unit.parent, target.env_file.parent):
        folder.mkdir(parents=True, exist_ok=True)
    env_file.write(target.env_file, {name: os.environ[name] for name in names})
    if account:
        # systemd reads the variables itself, as root.
        for path in [*missing, target.env_file] if isinstance(target, Launchd) else missing:
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    if was_installed:
        print("Stopping it, which waits for running tool calls.", file=sys.stderr)
        target.stop()
    target.unit.write_text(unit, "utf-8")
    target.unit.chmod(0o644)


def _announce(
    name: str,
    target: InitSystem,
    service: Service,
    names: Collection[str],
    caveat: str | None,
    packed: Packed | None,
) -> None:
    command = shlex.quote(str(packed.file)) if packed else "longhaul"
    data = shlex.quote(str(service.data))
    has_key = set(names) & {*MODEL_KEYS, *(each.switch for each in clouds_in(os.environ))}
    lines = [
        f"Installed {name} as {target.unit}, and started it.",
        f"Its data is in {service.data}.",
        f"{target.env_file} has its variables: {', '.join(sorted(names))}.",
        *(() if has_key else ["No model key is among them."]),
        *([caveat] if caveat else ()),
        f"For the console and the HTTP API: {command} token create NAME --data {data} "
        "--scope read,write,approve",
    ]
    print(plain("\n".join(lines)))
