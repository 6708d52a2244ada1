"""`longhaul service`, against stand-ins for the programs that would change this machine."""

import json
import os
import plistlib
import pwd
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from longhaul import Client
from longhaul.documents import BadFile
from longhaul.stack import StackError, env_file
from longhaul.stack.address import running_stack
from longhaul.stack.init_system import Service
from longhaul.stack.launchd import Launchd
from longhaul.stack.systemd import Systemd
from longhaul_contracts import events
from tests.e2e.machine import until
from tests.installation import eventually
from tests.runtime.sessions import ALLOW, logged, play

ODD = "a b%h$HOME${X}\"'\\n;[é]*"
KEY = "fake key \"'$HOME`id`\\\nline"
ANALYZE = shutil.which("systemd-analyze")
STAND_IN = """#!/bin/sh
echo "${0##*/} $*" >> "$HOME/calls"
case "$*" in
  *show*) cat "$HOME/shown" ;;
  bootstrap*) touch "$HOME/loaded" ;;
  bootout*) rm "$HOME/loaded" ;;
  print*) test -e "$HOME/loaded" && printf '\\tstate = running\\n\\tpid = 7\\n' ;;
esac
"""


@pytest.fixture
def host(machine, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for name in ("systemctl", "loginctl", "launchctl"):
        (programs / name).write_text(STAND_IN)
        (programs / name).chmod(0o755)
    machine.env["PATH"] = f"{programs}:{machine.env['PATH']}"
    machine.home = Path(machine.env["HOME"])
    (machine.home / "shown").write_text("ActiveState=active\nSubState=running\nMainPID=7\n")
    return machine


def service(folder, *argv, user=None):
    return Service(list(argv), folder, folder / "data", {"A": "1"}, 200, user)


def as_systemd_reads(unit):
    env = {"PATH": os.defpath, "SYSTEMD_LOG_LEVEL": "debug", "LANG": "C.UTF-8"}
    done = subprocess.run([ANALYZE, "verify", "--man=no", unit], env=env, capture_output=True)
    complaints = [each for each in done.stderr.decode().splitlines() if f"{unit}:" in each]
    assert (done.returncode, complaints) == (0, [])
    return dict(re.findall(r"^\t+([A-Z][\w ]+): (.*)", done.stdout.decode(), re.MULTILINE))


@pytest.mark.skipif(not ANALYZE, reason="needs systemd-analyze")
@pytest.mark.parametrize("system", [False, True])
def test_systemd_reads_odd_paths_as_they_were_meant(tmp_path, system):
    folder, unit = tmp_path / ODD, tmp_path / "odd.service"
    wanted = service(folder, sys.executable, f"--data={ODD}", user="daemon" if system else None)
    unit.write_text(Systemd("odd", system, tmp_path / "a [b]%").render(wanted))
    read = as_systemd_reads(unit)
    assert read["WorkingDirectory"] == str(folder)
    assert read["EnvironmentFile"] == rf"{tmp_path}/a \[b\]%/longhaul/odd.env"
    # It shows the command as a shell would take it, and before it turns $$ into $.
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {read['Command Line']}"])
    assert words.decode().replace("$$", "$").splitlines() == wanted.argv
    assert (read["Restart"], read["KillMode"]) == ("on-failure", "mixed")
    assert (read["StandardOutput"], read["TimeoutStopSec"]) == ("null", "3min 20s")


def test_what_a_unit_cannot_say_is_refused(tmp_path):
    for wanted in (service(tmp_path / "a\nUser=root", "/bin/true"), service(tmp_path, "/a'b")):
        with pytest.raises(StackError, match="systemd"):
            Systemd("odd", False, tmp_path).render(wanted)


@pytest.mark.parametrize(("status", "told"), [(0, 0), (1, 1), (78, 0)])
def test_launchd_is_told_to_restart_after_a_failure_but_not_after_78(tmp_path, status, told):
    launchd = Launchd("odd", False, tmp_path / ODD)
    launchd.env_file.parent.mkdir(parents=True)
    env_file.write(launchd.env_file, {"KEY": KEY})
    wanted = service(tmp_path, "sh", "-c", f'printf %s "$KEY$0"; exit {status}', ODD)
    job = plistlib.loads(launchd.render(wanted).encode())
    done = subprocess.run(job["ProgramArguments"], env={"PATH": os.defpath}, capture_output=True)
    assert (done.returncode, done.stdout.decode()) == (told, KEY + ODD)
    assert (job["KeepAlive"], job["RunAtLoad"]) == ({"SuccessfulExit": False}, True)


def test_variables_are_read_as_written_and_as_edited(tmp_path):
    env_file.write(path := tmp_path / "env", {"KEY": KEY})
    assert env_file.read(path) == {"KEY": KEY}
    path.write_bytes(b"\xef\xbb\xbfA=1 \r\n\r\n# no\r\nexport B='2 3'")
    assert env_file.read(path) == {"A": "1", "B": "2 3"}
    path.write_text('A=1\nB="secret')
    with pytest.raises(BadFile, match=r"env:2: is not NAME"):
        env_file.read(path)


def test_a_service_keeps_the_shells_way_to_the_model_and_no_other_clouds_secret(host):
    wanted = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "agents", "ANTHROPIC_MODEL": "m"}
    wanted |= {"NODE_EXTRA_CA_CERTS": "/etc/ca.pem"}
    env = {**wanted, "AZURE_CLIENT_SECRET": "unrelated"}
    installed = host.run("service", "install", "--init", "systemd", env=env)
    assert installed.status == 0, installed.err
    assert "No model key" not in installed.out
    kept = env_file.read(Systemd("longhaul", False, host.home / ".config").env_file)
    assert kept == {**wanted, "PATH": host.env["PATH"]}


@pytest.mark.slow
async def test_the_units_own_command_serves_drains_and_logs_no_secret(host):
    flags = ("service", "install", "--workers", 1, "--init", "systemd")
    printed = host.run(*flags, "--print").out
    assert not (host.home / "calls").exists()
    assert host.run(*flags, env={"ANTHROPIC_API_KEY": KEY, "UNRELATED": "x"}).status == 0
    assert host.run(*flags).status == 0
    systemd = Systemd("longhaul", False, host.home / ".config")
    variables = env_file.read(systemd.env_file)
    assert variables == {"ANTHROPIC_API_KEY": KEY, "PATH": host.env["PATH"]}
    assert systemd.env_file.stat().st_mode & 0o777 == 0o600
    assert systemd.unit.read_text() == printed
    assert "RestartPreventExitStatus=78\n" in printed
    calls = (host.home / "calls").read_text()
    assert "systemctl --user enable --now longhaul.service\nloginctl enable-linger" in calls

    unit = dict(re.findall(r"^(\w+)=(.*)", printed, re.MULTILINE))
    variables |= [shlex.split(unit["Environment"])[0].split("=")]
    how = {"program": shlex.split(unit["ExecStart"]), "cwd": unit["WorkingDirectory"]}
    assert host.run(**how, env={**variables, "LONGHAUL_POOL": "unknown"}).status == 78
    up = host.start(**how, env=variables)
    until(lambda: "longhaul is up" in up.out)
    status = json.loads(host.run("service", "status", "--json", "--init", "systemd").out)
    assert (status["ready"], status["httpUrl"]) == (True, running_stack(host.data).http_url)
    async with Client(running_stack(host.data).nats_url) as client:
        session = await client.open(host.session, agent="scripted", policy=ALLOW)
        await play(session, {"shell": "sleep 12; echo finished"})  # Longer than `up` would wait.
        await eventually(lambda: logged(session, events.ToolStarted))
    up.process.terminate()
    assert (up.status, up.err) == (0, "")
    ends = [each["body"] for each in host.log() if each["body"]["type"] == "agent.tool.completed"]
    assert [each["payload"]["status"] for each in ends] == ["ok"]

    assert host.run("service", "uninstall", "--init", "systemd").status == 0
    assert not systemd.unit.exists()
    assert (host.data / "postgres").is_dir()
    systemd.unit.write_text("[Service]\n")
    assert "left alone" in host.run("service", "uninstall", "--init", "systemd").err


@pytest.mark.slow
def test_the_property_lists_own_command_serves_and_stops(host):
    under = ("--init", "launchd")
    assert host.run("service", "install", "--workers", 0, *under).status == 0
    job = plistlib.loads((host.home / "Library/LaunchAgents/longhaul.plist").read_bytes())
    up = host.start(program=job["ProgramArguments"], env=job["EnvironmentVariables"])
    until(lambda: up.out or up.process.poll() is not None)
    assert "longhaul is up" in up.out, up.err
    assert json.loads(host.run("service", "status", "--json", *under).out)["pid"] == 7
    up.process.terminate()
    assert (up.status, running_stack(host.data)) == (0, None)
    assert host.run("service", "uninstall", *under).status == 0
    assert not (host.home / "loaded").exists()
    assert host.run("service", "status", *under).status == 1


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_service_of_the_machine_runs_as_its_user_who_owns_the_data(host, tmp_path):
    code = "import sys, pathlib; from longhaul.cli import main; "
    code += "from longhaul.cli.services import service; "
    code += "service.ROOT = pathlib.Path(sys.argv.pop(1)); main()"
    program = (sys.executable, "-c", code, tmp_path, "service", "install", "--system")
    assert "needs --user" in host.run(program=program).err
    assert host.run("--user", "nobody", "--init", "systemd", program=program).status == 0
    unit = tmp_path / "etc/systemd/system/longhaul.service"
    assert "User=nobody\n" in unit.read_text()
    assert host.data.stat().st_uid == pwd.getpwnam("nobody").pw_uid
    assert (host.home / "calls").read_text().endswith("systemctl enable --now longhaul.service\n")
