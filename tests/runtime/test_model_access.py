"""Under default settings, agents reach their model by the worker's proxy, CA and cloud.

Every host is a mock on loopback, and a proxy that refuses stands before all others.
"""

import asyncio
import json
import os
import socket
import ssl

import pytest

from longhaul import Client
from longhaul.cache import cache_dir
from longhaul.cli.upkeep import doctor_models
from longhaul.httpd import serve_http
from longhaul.scripted.model import serve_model
from longhaul.settings import Pool, Settings
from longhaul_contracts import events
from longhaul_contracts.errors import Code
from tests.chaos.certificates import Authority
from tests.e2e.machine import Machine, script
from tests.runtime.model_hosts import BEHIND_PROXY, ForwardProxy, Front
from tests.runtime.sandboxes import far
from tests.runtime.sandboxes.enclosed import pool
from tests.runtime.sessions import ALLOW, logged, shell

slow = pytest.mark.slow
PASSWORD, QUOTED = "pr@xy-password", "pr%40xy-password"
KEY = "a-key-that-opens-the-model"
AWS = {"AWS_ACCESS_KEY_ID": "AKIAFAKEFAKEFAKE", "AWS_SECRET_ACCESS_KEY": "a-fake-aws-secret"}
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
GENERAL = {**AWS, "GOOGLE_APPLICATION_CREDENTIALS": "/g.json", "AZURE_CLIENT_SECRET": "azure"}
ARN = "arn:aws:bedrock:eu-west-1:1:application-inference-profile/abc"
PROFILES = """\ufeff[default]\r
aws_secret_access_key = for-all-else\r
\r
[agents]\r
aws_access_key_id = AKIAOFTHEPROFILE\r
aws_secret_access_key = of-the-profile\r
"""


@pytest.fixture(scope="module")
def bubblewrap():
    """Before any test's proxy, since it may have to be fetched."""
    return asyncio.run(pool("bubblewrap"))


@pytest.fixture
def export(monkeypatch, tmp_path):
    """Sets the worker's variables, which start with none that an agent would inherit."""
    for name in list(os.environ):
        if name in Pool().inherited(None) or name.startswith(("AWS_", "GOOGLE_", "AZURE_")):
            monkeypatch.delenv(name)

    def export(**env):
        for name, value in env.items():
            monkeypatch.setenv(name, str(value))

    return export


@pytest.fixture
async def proxy(export):
    proxy = ForwardProxy(f"ada:{PASSWORD}")
    async with proxy.serving() as port:
        url = f"http://ada:{QUOTED}@127.0.0.1:{port}"
        export(HTTPS_PROXY=url, HTTP_PROXY=url)
        yield proxy


@pytest.fixture
async def front(proxy):
    async with serve_model() as model:
        front = Front(model.url)
        async with serve_http(front, "127.0.0.1", 0) as front.url:
            yield front


@pytest.fixture
async def start(bubblewrap, installation, nats_url, export, tmp_path):
    """Starts a worker whose user has an empty home, and opens a session on it."""
    async with Client(nats_url) as client:

        async def start(provider="claude", sandbox="local", options=None, settings=None, **more):
            chosen = {"sandbox": sandbox, "sandbox_options": options or {}}
            chosen = bubblewrap if sandbox == "bubblewrap" else chosen
            export(XDG_CACHE_HOME=cache_dir().parent, HOME=tmp_path / "user")
            await installation.start(pools={"default": {**chosen, **more}}, **(settings or {}))
            return await client.open(agent={"provider": provider}, policy=ALLOW)

        yield start


@pytest.mark.parametrize(
    ("provider", "variable", "sandbox", "gateway"),
    [
        ("claude", "NODE_EXTRA_CA_CERTS", "bubblewrap", False),
        pytest.param("claude", "NODE_EXTRA_CA_CERTS", "bubblewrap", True, marks=slow),
        pytest.param("claude", "SSL_CERT_FILE", "local", False, marks=slow),
        pytest.param("codex", "SSL_CERT_FILE", "local", False, marks=slow),
        pytest.param("codex", "CODEX_CA_CERTIFICATE", "bubblewrap", False, marks=slow),
        pytest.param("codex", "CODEX_CA_CERTIFICATE", "bubblewrap", True, marks=slow),
    ],
)
async def test_a_model_with_a_private_ca_is_reached_through_the_proxy(
    start, export, proxy, front, tmp_path, provider, variable, sandbox, gateway
):
    issued = Authority(tmp_path / "authority").issue("model", BEHIND_PROXY)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(issued.cert, issued.key)
    async with serve_http(front, "127.0.0.1", 0, tls=tls) as url:
        url = url.replace("127.0.0.1", BEHIND_PROXY)
        export(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=KEY, ANTHROPIC_MODEL="acme-model")
        export(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY=KEY, **{variable: issued.ca})
        session = await start(provider, sandbox, gateway=gateway)
        login = "***@" if sandbox == "local" else ""
        assert (await shell(session, "echo $HTTPS_PROXY")).startswith(f"http://{login}127.0.0.1:")
    assert proxy.tunnels
    assert not [each for each in proxy.asked if "127.0.0.1" in each]
    assert provider == "codex" or front.seen[-1][2]["model"] == "acme-model"


@slow
@pytest.mark.parametrize("gateway", [False, True])
async def test_a_model_that_asks_for_a_certificate_is_shown_the_workers(
    start, export, front, tmp_path, gateway
):
    issued = Authority(tmp_path / "authority").issue("both")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=issued.ca)
    tls.load_cert_chain(issued.cert, issued.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    async with serve_http(front, "127.0.0.1", 0, tls=tls) as url:
        export(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=KEY, NODE_EXTRA_CA_CERTS=issued.ca)
        export(CLAUDE_CODE_CLIENT_CERT=issued.cert, CLAUDE_CODE_CLIENT_KEY=issued.key)
        assert await shell(await start(sandbox="bubblewrap", gateway=gateway), "echo hi") == "hi"


@pytest.mark.parametrize("gateway", [pytest.param(False, marks=slow), True])
async def test_bedrock_with_a_key_of_its_own_gives_the_agent_no_other(
    start, export, proxy, front, tmp_path, gateway
):
    export(**BEDROCK, **GENERAL, AWS_BEARER_TOKEN_BEDROCK=KEY, AWS_REGION="eu-west-1")
    export(ANTHROPIC_BEDROCK_BASE_URL=front.url, ANTHROPIC_MODEL=ARN)
    session = await start(gateway=gateway)
    await shell(session, f"env > {tmp_path}/env")
    path, headers, _ = front.seen[-1]
    assert path == f"/model/{ARN.replace('/', '%2F')}/invoke-with-response-stream"
    assert headers["authorization"] == f"Bearer {KEY}"
    given = (tmp_path / "env").read_text()
    assert [name for name in GENERAL if name in given] == []
    assert (KEY in given) != gateway
    assert not [each for each in proxy.asked if "127.0.0.1" in each]


@slow
@pytest.mark.parametrize("gateway", [False, True])
async def test_bedrock_requests_are_signed_with_the_workers_credentials(
    start, export, front, gateway
):
    export(**BEDROCK, **AWS, AWS_REGION="eu-west-1", ANTHROPIC_BEDROCK_BASE_URL=front.url)
    assert await shell(await start(gateway=gateway), "echo $AWS_SECRET_ACCESS_KEY") == "***"
    signature = front.seen[-1][1]["authorization"]
    assert f"Credential={AWS['AWS_ACCESS_KEY_ID']}/" in signature
    assert "/eu-west-1/bedrock/" in signature


@slow
async def test_a_confined_agent_gets_one_aws_profile_of_the_users(start, export, front, tmp_path):
    (folder := tmp_path / "user/.aws").mkdir(parents=True)
    (folder / "credentials").write_text(PROFILES)
    export(**BEDROCK, AWS_PROFILE="agents", ANTHROPIC_BEDROCK_BASE_URL=front.url)
    export(AWS_REGION="eu-west-1")
    shown = await shell(await start(sandbox="bubblewrap"), "cat $AWS_SHARED_CREDENTIALS_FILE")
    assert shown == "[agents]\naws_access_key_id = AKIAOFTHEPROFILE\naws_secret_access_key = ***"
    assert "Credential=AKIAOFTHEPROFILE/" in front.seen[-1][1]["authorization"]


@slow
@pytest.mark.parametrize("gateway", [False, True])
async def test_vertex_is_asked_in_the_workers_project_and_region(start, export, front, gateway):
    export(CLAUDE_CODE_USE_VERTEX=1, ANTHROPIC_VERTEX_BASE_URL=f"{front.url}/v1")
    export(CLOUD_ML_REGION="us-east5", ANTHROPIC_VERTEX_PROJECT_ID="acme")
    export(CLAUDE_CODE_SKIP_VERTEX_AUTH=1, METADATA_SERVER_DETECTION="none")
    assert await shell(await start(gateway=gateway), "echo hi") == "hi"
    path = front.seen[-1][0]
    assert path.startswith("/v1/projects/acme/locations/us-east5/publishers/anthropic/models/")


async def test_a_confined_agent_gets_the_users_default_google_credentials(start, export, tmp_path):
    (folder := tmp_path / "user/.config/gcloud").mkdir(parents=True)
    account = {"type": "authorized_user", "client_secret": "a-secret", "refresh_token": "a-token"}
    (folder / "application_default_credentials.json").write_text(json.dumps(account))
    export(CLAUDE_CODE_USE_VERTEX=1)
    session = await start("scripted", "bubblewrap")
    shown = await shell(session, "cat $GOOGLE_APPLICATION_CREDENTIALS")
    assert json.loads(shown) == {**account, "client_secret": "***", "refresh_token": "***"}


@slow
@pytest.mark.parametrize("gateway", [False, True])
async def test_foundry_is_reached_with_its_key(start, export, front, tmp_path, gateway):
    export(CLAUDE_CODE_USE_FOUNDRY=1, ANTHROPIC_FOUNDRY_API_KEY=KEY)
    export(ANTHROPIC_FOUNDRY_BASE_URL=f"{front.url}/anthropic")
    await shell(await start(gateway=gateway), f"env > {tmp_path}/env")
    path, headers, _ = front.seen[-1]
    assert (path, headers["x-api-key"]) == ("/anthropic/v1/messages", KEY)
    assert (KEY in (tmp_path / "env").read_text()) != gateway


async def test_a_cloud_counts_as_a_key_for_claude_code_alone(start, export, nats_url):
    export(CLAUDE_CODE_USE_FOUNDRY="True")
    await start("scripted")
    async with Client(nats_url) as client:
        assert (await client.agent("claude").sign_in_state()).via == "worker-key"
        assert (await client.agent("codex").sign_in_state()).via is None


@pytest.mark.parametrize("kind", ["bubblewrap", "container"])
async def test_files_that_variables_name_are_readable_and_current_in_a_sandbox(
    start, export, installation, tmp_path, monkeypatch, kind
):
    options, unseen = {}, tmp_path / "covered"
    if kind == "container":
        far.StandIn("docker", tmp_path, monkeypatch)
        options = {"image": "agents:1", "python": far.PYTHON}
    (unseen / "certs").mkdir(parents=True)
    for name, text in {"ca.pem": "ca", "certs/0123abcd.0": "hashed", "token": "token-1"}.items():
        (unseen / name).write_text(f"{text}\n")
    monkeypatch.chdir(unseen)
    export(**BEDROCK, SSL_CERT_DIR=unseen / "certs", NODE_EXTRA_CA_CERTS="ca.pem")
    export(AWS_WEB_IDENTITY_TOKEN_FILE=unseen / "token", CURL_CA_BUNDLE="/in/the/image.pem")
    session = await start("scripted", kind, options, {"work_dir": unseen / "work"})
    read = "grep -x ca $NODE_EXTRA_CA_CERTS; cat $SSL_CERT_DIR/* $AWS_WEB_IDENTITY_TOKEN_FILE"
    shown = await shell(session, f"{read}; echo $CURL_CA_BUNDLE; ls {unseen}/ca.pem 2>&- || true")
    assert shown.split()[:-1] == ["ca", "hashed", "***"]
    assert shown.endswith("/in/the/image.pem" if kind == "container" else "/authorities.pem")
    (unseen / "token").write_text("token-2")
    assert await shell(session, "cut -c7 $AWS_WEB_IDENTITY_TOKEN_FILE") == "2"
    assert len(list(unseen.rglob("token"))) == 2
    await installation.stop()
    assert list(unseen.rglob("token")) == [unseen / "token"]


async def test_a_credentials_file_that_cannot_be_used_fails_the_turn_and_is_not_quoted(
    start, export, tmp_path
):
    (file := tmp_path / "credentials").write_text("a-secret-before-any-section")
    export(**BEDROCK, AWS_SHARED_CREDENTIALS_FILE=file)
    session = await start("scripted")
    await (await session.prompt("hello")).result()
    [ended] = await logged(session, events.TurnCompleted)
    assert ended.error.code == Code.SANDBOX_FAILED
    assert "AWS_SHARED_CREDENTIALS_FILE" in ended.error.message
    assert "a-secret" not in ended.error.message


@pytest.mark.parametrize(
    ("env", "store", "given"),
    [
        ({}, None, []),
        ({"CLAUDE_CODE_USE_BEDROCK": "0"}, None, []),
        (BEDROCK, "gs://payloads", list(AWS)),
        (BEDROCK, "s3://payloads", []),
        ({**BEDROCK, "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1"}, None, []),
        ({"CLAUDE_CODE_USE_VERTEX": "true"}, "/payloads", ["GOOGLE_APPLICATION_CREDENTIALS"]),
        ({"CLAUDE_CODE_USE_VERTEX": "1"}, "gs://payloads", []),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1"}, None, ["AZURE_CLIENT_SECRET"]),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1"}, "az://payloads", []),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_API_KEY": KEY}, None, []),
    ],
)
def test_a_clouds_credentials_are_inherited_only_for_its_models(export, env, store, given):
    export(**GENERAL, **env, AZURE_STORAGE_ACCOUNT_KEY="never")
    inherited = Pool().inherited(store)
    assert [each for each in [*GENERAL, "AZURE_STORAGE_ACCOUNT_KEY"] if each in inherited] == given


def test_a_pools_own_list_is_all_that_is_inherited(export):
    export(**GENERAL, **BEDROCK, HTTPS_PROXY="http://proxy.example")
    listed = ["AWS_ACCESS_KEY_ID", "CLAUDE_CODE_USE_BEDROCK"]
    assert list(Pool(env=[*listed, "UNSET"]).inherited("s3://payloads")) == listed


def test_a_proxy_on_the_workers_loopback_stays_out_of_a_sandbox_elsewhere(export):
    export(HTTPS_PROXY="localhost:3128", HTTP_PROXY="http://proxy.example")
    assert list(Pool(sandbox="ssh").inherited(None)) == ["HTTP_PROXY"]


def test_doctor_counts_a_cloud_as_a_key_and_names_what_agents_will_lack(export, tmp_path):
    export(**BEDROCK, **AWS, NODE_EXTRA_CA_CERTS=tmp_path / "absent.pem")
    keys, withheld, file = doctor_models.findings(Settings(payload_store="s3://payloads"))
    assert keys == ("ok", "Model keys: CLAUDE_CODE_USE_BEDROCK is set")
    assert "the payload store uses the same" in withheld[1]
    assert file == ("note", "NODE_EXTRA_CA_CERTS names a file that cannot be read here.")


@slow
def test_run_gives_its_agent_the_shells_proxy_but_prefers_the_scripted_model(tmp_path):
    with Machine(tmp_path) as machine, socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{dead.getsockname()[1]}"
        env = {**BEDROCK, **AWS, "ANTHROPIC_BEDROCK_BASE_URL": url}
        env |= {"HTTP_PROXY": url, "HTTPS_PROXY": url}
        prompt = script({"shell": "echo seen $HTTP_PROXY $AWS_ACCESS_KEY_ID."})
        run = machine.run("run", "--scripted-model", "--allow", "shell", prompt, env=env)
        assert run.status == 0, run.err
        assert f"seen {url} ." in run.out
