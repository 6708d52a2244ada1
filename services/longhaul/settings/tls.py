"""The settings' certificates for NATS, as a connection takes them."""

import ssl

from longhaul.settings import BadSettings, Settings
from longhaul.transport import nats_tls


def for_nats(settings: Settings) -> ssl.SSLContext | None:
    files = settings.nats_ca_file, settings.nats_cert_file, settings.nats_key_file
    try:
        return nats_tls.context(*files)
    except nats_tls.BadTls as error:
        raise BadSettings(str(error)) from None
