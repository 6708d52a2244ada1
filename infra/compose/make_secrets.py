"""Makes docker-compose.yml's secrets once, and deals each container its own.

    deal      writes each container's files; `docker compose up` does this
    s3        also points the payload service at the S3 profile's server, for good
    nats-url  prints the URL for products on the host, or with a name after it, that tenant's
    show      prints every secret, as a .env file

A variable of a secret's name takes the place of what is kept.
"""

import json
import os
import re
import secrets
import sys
from pathlib import Path
from urllib.parse import quote, urlencode

from longhaul.stack import nats_accounts
from longhaul.stack.nats_accounts import tenant_login
from longhaul_contracts.subjects import DEFAULT_TENANT, TENANT_PATTERN

NAMES = (
    "NATS_PASSWORD",
    "NATS_WORKER_PASSWORD",
    "POSTGRES_PASSWORD",
    "SECRET_KEYS",
    "S3_SECRET_KEY",
    "GRAFANA_PASSWORD",
)
# It has a volume for each group of containers, and `kept`, which no other container mounts.
VOLUMES = Path(os.environ["SECRET_VOLUMES"])
KEPT = VOLUMES / "kept" / "secrets.json"
BAD_CONFIGURATION = 78
# The default one is the operator's own, and goes with the services' user.
TENANTS = sorted(
    {*re.findall(r"[^\s,\[\]\"]+", os.environ.get("LONGHAUL_TENANTS", ""))} - {DEFAULT_TENANT}
)


def secret_of(tenant: str) -> str:
    return f"NATS_PASSWORD_{tenant.upper().replace('-', '_')}"


def settled() -> dict[str, str]:
    """A value that is replaced stays under `former`: an old key may still be needed."""
    kept = {"version": 1, "secrets": {}, "former": []}
    if KEPT.exists():
        kept = json.loads(KEPT.read_text())
    values = kept["secrets"]
    if not all(re.fullmatch(TENANT_PATTERN, each) for each in TENANTS):
        refuse("LONGHAUL_TENANTS takes names of lowercase letters, digits and hyphens.")
    chosen = re.findall(r"([^\s,=]+)=([^\s,]+)", os.environ.get("NATS_TENANT_PASSWORDS", ""))
    given = {**os.environ, **{secret_of(tenant): password for tenant, password in chosen}}
    for name in (*NAMES, *map(secret_of, TENANTS)):
        value = given.get(name, "").strip() or values.get(name) or secrets.token_hex(24)
        if values.get(name, value) != value:
            kept["former"].append({name: values[name]})
        values[name] = value
    if any(len(key.strip()) < 32 for key in values["SECRET_KEYS"].split(",")):
        refuse("SECRET_KEYS takes keys of at least 32 characters, with commas between them.")
    for name in (each for each in values if each.startswith("NATS_")):
        if quote(values[name], safe="") != values[name]:
            refuse(f"{name} goes into a URL, so keep it to letters, digits and -._~")
    write(KEPT, json.dumps(kept, indent=2))
    return values


def deal(values: dict[str, str]) -> None:
    password = quote(values["POSTGRES_PASSWORD"], safe="")
    bus = {"nats_url": f"nats://longhaul:{values['NATS_PASSWORD']}@nats:4222"}
    log = {**bus, "postgres_url": f"postgresql://longhaul:{password}@postgres:5432/longhaul"}
    streams = Path(os.environ["NATS_VOLUME"])
    tenants = dict.fromkeys(nats_accounts.with_streams(streams))
    tenants |= {each: values[secret_of(each)] for each in TENANTS}
    users = nats_accounts.accounts(values["NATS_PASSWORD"], values["NATS_WORKER_PASSWORD"], tenants)
    # Only a change of tenants moves any, and for that Compose has stopped nats-server.
    nats_accounts.move_streams(streams, tenants)
    key = {"accessKey": "longhaul", "secretKey": values["S3_SECRET_KEY"]}
    identity = {"name": "longhaul", "credentials": [key], "actions": ["Admin"]}
    files = {
        "keys": {**log, "secret_keys": values["SECRET_KEYS"]},
        "log": log,
        "gateway": bus,
        "payloads": {**bus, "payload_store": store(values)},
        "operator": {**log, "secret_keys": values["SECRET_KEYS"], "payload_store": store(values)},
        "worker": {"nats_url": f"nats://worker:{values['NATS_WORKER_PASSWORD']}@nats:4222"},
        "nats": {"accounts.conf": f"accounts: {json.dumps(users, indent=2)}\n"},
        "postgres": {"password": values["POSTGRES_PASSWORD"]},
        "s3": {"identities.json": json.dumps({"identities": [identity]})},
        "grafana": {"password": values["GRAFANA_PASSWORD"]},
    }
    for volume, own in files.items():
        for name, content in own.items():
            write(VOLUMES / volume / name, content)


def store(values: dict[str, str]) -> str:
    if not KEPT.with_name("s3").exists():
        return "/var/lib/longhaul/payloads"
    key = {"access_key_id": "longhaul", "secret_access_key": values["S3_SECRET_KEY"]}
    return f"s3://longhaul?endpoint=http://s3:8333&{urlencode(key)}"


def choose_s3() -> None:
    chosen = KEPT.with_name("s3")
    if not chosen.exists() and any(Path(os.environ["PAYLOADS_VOLUME"]).iterdir()):
        refuse(
            "This installation keeps its payloads in the volume `payloads`, and goes on doing so. "
            "To move to S3, restore a backup into a new one that has the profile from the start."
        )
    write(chosen, "")


def write(path: Path, content: str) -> None:
    """Readable by any user, since each image has its own. The volume is what keeps others out."""
    draft = path.with_name(f".{secrets.token_hex(8)}")
    with draft.open("w") as file:
        file.write(content)
        file.flush()
        os.fchmod(file.fileno(), 0o444)
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def refuse(why: str) -> None:
    print(why, file=sys.stderr)
    sys.exit(BAD_CONFIGURATION)


match sys.argv[1:]:
    case ["deal"]:
        deal(settled())
    case ["s3"]:
        choose_s3()
        deal(settled())
    case ["nats-url"]:
        print(f"nats://longhaul:{settled()['NATS_PASSWORD']}@127.0.0.1:{os.environ['NATS_PORT']}")
    case ["nats-url", tenant] if tenant in TENANTS:
        login = f"{tenant_login(tenant)}:{settled()[secret_of(tenant)]}"
        print(f"nats://{login}@127.0.0.1:{os.environ['NATS_PORT']}")
    case ["nats-url", tenant]:
        refuse(f"{tenant} has no user. Add it to LONGHAUL_TENANTS, and run `docker compose up`.")
    case ["show"]:
        values = settled()
        print(*(f"{name}={values[name]}" for name in NAMES), sep="\n")
        if TENANTS:
            print(
                f"NATS_TENANT_PASSWORDS={','.join(f'{e}={values[secret_of(e)]}' for e in TENANTS)}"
            )
    case _:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
