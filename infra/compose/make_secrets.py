"""Makes docker-compose.yml's secrets once, and deals each container its own.

    deal      writes each container's files; `docker compose up` does this
    s3        also points the payload service at the S3 profile's server, for good
    nats-url  prints the URL for products on the host
    show      prints every secret, as a .env file

A variable of a secret's name takes the place of what is kept.
"""

import json
import os
import secrets
import sys
from pathlib import Path
from urllib.parse import quote, urlencode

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


def settled() -> dict[str, str]:
    """A value that is replaced stays under `former`: an old key may still be needed."""
    kept = {"version": 1, "secrets": {}, "former": []}
    if KEPT.exists():
        kept = json.loads(KEPT.read_text())
    values = kept["secrets"]
    for name in NAMES:
        value = os.environ.get(name, "").strip() or values.get(name) or secrets.token_hex(24)
        if values.get(name, value) != value:
            kept["former"].append({name: values[name]})
        values[name] = value
    if any(len(key.strip()) < 32 for key in values["SECRET_KEYS"].split(",")):
        refuse("SECRET_KEYS takes keys of at least 32 characters, with commas between them.")
    for name in ("NATS_PASSWORD", "NATS_WORKER_PASSWORD"):
        if quote(values[name], safe="") != values[name]:
            refuse(f"{name} goes into a URL, so keep it to letters, digits and -._~")
    write(KEPT, json.dumps(kept, indent=2))
    return values


def deal(values: dict[str, str]) -> None:
    password = quote(values["POSTGRES_PASSWORD"], safe="")
    bus = {"nats_url": f"nats://longhaul:{values['NATS_PASSWORD']}@nats:4222"}
    log = {**bus, "postgres_url": f"postgresql://longhaul:{password}@postgres:5432/longhaul"}
    passwords = (f'{name}: "{values[name]}"\n' for name in NAMES if name.startswith("NATS_"))
    key = {"accessKey": "longhaul", "secretKey": values["S3_SECRET_KEY"]}
    identity = {"name": "longhaul", "credentials": [key], "actions": ["Admin"]}
    files = {
        "keys": {**log, "secret_keys": values["SECRET_KEYS"]},
        "log": log,
        "gateway": bus,
        "payloads": {**bus, "payload_store": store(values)},
        "operator": {**log, "secret_keys": values["SECRET_KEYS"], "payload_store": store(values)},
        "worker": {"nats_url": f"nats://worker:{values['NATS_WORKER_PASSWORD']}@nats:4222"},
        "nats": {"passwords.conf": "".join(passwords)},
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
    case ["show"]:
        print(*(f"{name}={value}" for name, value in settled().items()), sep="\n")
    case _:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
