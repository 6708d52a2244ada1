"""Authorises a request to a cloud's model with the worker's own identity in that cloud.

Each cloud's library finds the credentials, and caches and renews its tokens. A library is imported
only when its cloud is first asked.
"""

import asyncio
import functools
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import httpx

from longhaul.runtime.model_gateway.vendors import aws_region
from longhaul.runtime.secrets.mask import Mask
from longhaul.settings import variables
from longhaul.settings.variables import Cloud

# Gives the headers that authorise a request. It blocks.
Signer = Callable[[httpx.Request], dict[str, str]]

_WAIT_SECONDS = 60
_QUOTED_CHARS = 700
# The libraries block, and a token service that hangs must not take the loop's own threads.
_THREAD = ThreadPoolExecutor(1, "cloud-credentials")


class NoCredentials(Exception):
    """Its message names the cause, and holds no secret of the worker's variables."""


async def authorisation(cloud: Cloud, request: httpx.Request) -> dict[str, str]:
    """The headers to add. For Bedrock the request's body must be in memory."""
    if variables.is_on(os.environ, cloud.skip_auth):  # The host is the operator's own gateway.
        token = os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()
        return {"authorization": f"Bearer {token}"} if token else {}
    env = dict(os.environ)
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            return await asyncio.get_running_loop().run_in_executor(
                _THREAD, lambda: _signer(cloud, frozenset(env.items()))(request)
            )
    except Exception as error:  # The libraries' errors have no common base.
        forget()
        (mask := Mask()).add_variables(env)
        # An error within an error may quote the file of keys that it could not decode.
        has_inner = any(isinstance(each, Exception) for each in error.args)
        said = next((e for e in error.args if isinstance(e, str)), "") if has_inner else str(error)
        why = " ".join(mask.text(said).split())[:_QUOTED_CHARS]
        if isinstance(error, ImportError):
            why += ". Install longhaul-agents[claude]."
        raise NoCredentials(
            f"The worker has no usable credentials for {cloud.name}. Set them where it runs. "
            f"{type(error).__name__}: {why or f'no answer in {_WAIT_SECONDS} s'}"
        ) from None


def forget() -> None:
    """The next request looks for credentials again, since a library reads a file of keys once."""
    _signer.cache_clear()


@functools.lru_cache(len(variables.CLOUDS))
def _signer(cloud: Cloud, _environment: object) -> Signer:
    """All sessions share it, for as long as the variables that it was made from stay the same."""
    for library in ("botocore", "google.auth", "azure", "msal"):  # Their details quote tokens.
        logging.getLogger(library).setLevel(logging.ERROR)
    return {variables.BEDROCK: _aws, variables.VERTEX: _google, variables.FOUNDRY: _azure}[cloud]()


def _aws() -> Signer:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    session = Session()
    session.set_config_variable("region", aws_region())  # For STS; botocore ignores AWS_REGION.
    if not (credentials := session.get_credentials()):
        raise NoCredentialsError

    def sign(request: httpx.Request) -> dict[str, str]:
        covered = ("host", "content-type", "x-amzn-")
        headers = {n: value for n, value in request.headers.items() if n.startswith(covered)}
        signed = AWSRequest(request.method, str(request.url), headers, request.content)
        SigV4Auth(credentials.get_frozen_credentials(), "bedrock", aws_region()).add_auth(signed)
        return {n.lower(): value for n, value in signed.headers.items() if n not in headers}

    return sign


def _google() -> Signer:
    import google.auth
    from google.auth.transport.requests import Request

    credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    transport = Request()

    def sign(request: httpx.Request) -> dict[str, str]:
        headers: dict[str, str] = {}
        credentials.before_request(transport, request.method, str(request.url), headers)  # type: ignore[no-untyped-call]
        return headers

    return sign


def _azure() -> Signer:
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    scope = "https://cognitiveservices.azure.com/.default"
    token = get_bearer_token_provider(DefaultAzureCredential(), scope)
    return lambda _: {"authorization": f"Bearer {token()}"}
