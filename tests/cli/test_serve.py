"""`longhaul serve`, and the settings that every command reads."""

import re
import socket
from pathlib import Path

import pytest

from longhaul.settings import Pool, Settings
from tests.e2e.machine import until

SECRET = "hunter2-secret"


def with_wrong_password(url):
    return re.sub(r":[^:@/]+@", f":{SECRET}@", url)


@pytest.fixture
def servers(nats_url, postgres_url):
    return {"LONGHAUL_NATS_URL": nats_url, "LONGHAUL_POSTGRES_URL": postgres_url}


@pytest.fixture
def closed_port():
    with socket.socket() as held:  # Bound, so nobody else has it, but not listening.
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("service", "name", "change", "why"),
    [
        ("portal", "NATS_URL", str, "no service named portal"),
        ("binder", "POSTGRES_URL", lambda _: "", "Set LONGHAUL_POSTGRES_URL"),
        ("runtime", "NATS_URL", str, "Set LONGHAUL_WORK_DIR"),
        ("binder", "NATS_URL", lambda _: f"http://me:{SECRET}@127.0.0.1", "nats_url"),
        (
            "binder",
            "NATS_URL",
            lambda _: f"nats://me:{SECRET}@127.0.0.1:port",
            "nats_url",
        ),
        ("binder", "POSTGRES_URL", lambda _: f"postgres//me:{SECRET}@127.0.0.1", "postgres_url"),
        (
            "binder",
            "NATS_URL",
            with_wrong_password,
            "NATS refused the credentials",
        ),
        ("binder", "POSTGRES_URL", with_wrong_password, "password authentication failed"),
    ],
)
def test_bad_configuration_exits_78_and_shows_no_secret(alone, servers, service, name, change, why):
    servers[f"LONGHAUL_{name}"] = change(servers[f"LONGHAUL_{name}"])
    serve = alone.run("serve", service, env=servers)
    assert serve.status == 78
    assert why in serve.err
    assert SECRET not in serve.err
    assert "Traceback" not in serve.err


BOXES = {"POOL": "boxes", "POOLS__BOXES__DEDICATED": "true", "SANDBOX_ID": "a"}


@pytest.mark.parametrize(
    ("service", "settings", "status", "code"),
    [
        ("binder", {"AUTHORITY__ISSUER": "me"}, 78, "control-authority-configuration-invalid"),
        ("runtime", BOXES, 78, "supervisor-invalid-config"),
        ("runtime", {**BOXES, "WORK_DIR": "a-file"}, 75, "supervisor-persistence-failed"),
    ],
)
def test_a_coded_fault_is_told_without_waiting_for_a_server(
    alone, closed_port, service, settings, status, code
):
    (alone.folder / "a-file").touch()
    settings = {**settings, "NATS_URL": f"nats://127.0.0.1:{closed_port}"}
    serve = alone.run("serve", service, env={f"LONGHAUL_{k}": v for k, v in settings.items()})
    assert serve.status == status
    assert serve.err.endswith(f"(agent-core.{code})\n")
    assert "Traceback" not in serve.err


def test_serve_all_runs_a_turn_and_exits_0_on_sigterm(alone, servers, tmp_path):
    alone.env |= {**servers, "LONGHAUL_DATA": ""}
    (alone.folder / "longhaul.toml").write_text(
        f"payload_store = '{tmp_path}/payloads'\npayloads_listen = '127.0.0.1:0'\n"
        f"work_dir = '{tmp_path}/work'\nallowed_folders = ['{alone.folder}']\nready_file = 'ready'"
    )
    serve = alone.start("serve", "all")
    until((alone.folder / "ready").exists)
    assert alone.turn("hello", "--agent", "scripted").out.startswith("hello\nTurn completed")
    serve.process.terminate()
    assert serve.status == 0
    assert "Traceback" not in serve.err


@pytest.mark.parametrize("server", ["NATS", "Postgres"])
def test_sigterm_while_waiting_for_a_server_exits_0(alone, servers, closed_port, server):
    name = f"LONGHAUL_{server.upper()}_URL"
    servers[name] = f"{servers[name].split(':')[0]}://me:{SECRET}@127.0.0.1:{closed_port}"
    serve = alone.start("serve", "binder", env=servers).shows(server)
    serve.process.terminate()
    assert serve.status == 0
    assert SECRET not in serve.err


@pytest.mark.parametrize(
    ("saved", "status", "said"),
    [
        (b"\xef\xbb\xbf\r\n# Mine\r\n\r\n  data='chosen'  \r\n\r\n", 1, "chosen holds no sessions"),
        (b"dta = 'chosen'", 78, "did you mean data?"),
        (b"DATA = 'chosen'", 1, "chosen holds no sessions"),
        (b"\ndata = chosen", 78, "line 2"),
        ("data = 'chosen'".encode("utf-16"), 78, "longhaul.toml cannot be read as UTF-8"),
    ],
    ids=["as-windows-saves-it", "misspelt", "upper-case", "unquoted", "utf-16"],
)
def test_the_settings_file_is_understood_or_its_fault_is_named(alone, saved, status, said):
    (alone.folder / "longhaul.toml").write_bytes(saved)
    sessions = alone.run("sessions", env={"LONGHAUL_DATA": ""})
    assert said in sessions.err
    assert sessions.status == status


def test_a_flag_beats_a_variable_which_beats_the_file(alone):
    (alone.folder / "longhaul.toml").write_text("data = 'file'")
    env = {"LONGHAUL_DATA": "variable"}
    assert "/variable holds no" in alone.run("sessions", env=env).err
    assert "/flag holds no" in alone.run("sessions", "--data", "flag", env=env).err


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    names = [*Settings.model_fields.keys() - {"pools"}]
    names += [f"pools.NAME.{name}" for name in Pool.model_fields]
    assert [name for name in names if f"| `{name}" not in page] == []
