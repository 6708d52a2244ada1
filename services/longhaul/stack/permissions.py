"""Say what the workers' NATS user and a tenant's may do. Everything else is refused."""

from longhaul_contracts import subjects, work

Permissions = dict[str, dict[str, list[str]]]

SENT = ("cmd", "reply", "replay", "query", "grant")
HEARD = ("ack", "event", "live", "rpc")
# The other two streams hold secrets, and our own consumers.
CONSUMED: tuple[subjects.Channel, ...] = ("ack", "event", "rpc")
# No wildcard but a verb comes before the stream's name, or the rule could match another's stream.
_JETSTREAM = (
    "$JS.API.STREAM.INFO.{}",
    "$JS.API.CONSUMER.*.{}",
    "$JS.API.CONSUMER.*.{}.>",
    "$JS.API.CONSUMER.DURABLE.CREATE.{}.*",
    "$JS.API.CONSUMER.MSG.NEXT.{}.*",
    "$JS.ACK.{}.>",
    "$JS.FC.{}.>",
)

WORKER_PERMISSIONS: Permissions = {
    "publish": {"allow": ["longhaul._worker.*", "longhaul.*.live.*"]},
    "subscribe": {
        "allow": [work.wake_subject("*"), work.inbox_subject("*"), f"{work.INBOX_PREFIX}.>"]
    },
}


def worker_user(password: str) -> dict[str, object]:
    return {"user": "worker", "password": password, "permissions": WORKER_PERMISSIONS}


def tenant_user(tenant: str, password: str) -> dict[str, object]:
    permissions = tenant_permissions(tenant)
    return {"user": tenant_login(tenant), "password": password, "permissions": permissions}


def tenant_login(tenant: str) -> str:
    """Prefixed, since a tenant may be called `worker`."""
    return f"tenant-{tenant}"


def tenant_permissions(tenant: str) -> Permissions:
    streams = [subjects.stream_name(tenant, channel) for channel in CONSUMED]
    publish = [f"longhaul.{tenant}.{channel}.*" for channel in SENT]
    publish += [rule.format(stream) for stream in streams for rule in _JETSTREAM]
    subscribe = [f"longhaul.{tenant}.{channel}.>" for channel in HEARD]
    subscribe.append(f"{subjects.inbox_prefix(tenant)}.>")
    if tenant == subjects.DEFAULT_TENANT:
        subscribe.append("_INBOX.>")
    return {"publish": {"allow": publish}, "subscribe": {"allow": subscribe}}
