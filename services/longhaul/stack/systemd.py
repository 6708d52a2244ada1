"""Writes a systemd unit, and drives systemctl."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from longhaul.stack import StackError
from longhaul.stack.init_system import MARK, RESTART_SECONDS, Service, ServiceStatus, run_tool
from longhaul.stack.launch import BAD_CONFIGURATION

_DATA = "# Data: "
_CONTROL = r"\x00-\x1f\x7f"
_SHOWN = "ActiveState,SubState,MainPID,ExecMainStatus"


@dataclass(frozen=True)
class Systemd:
    name: str
    system: bool
    # /etc, or the user's ~/.config.
    config: Path

    @property
    def unit(self) -> Path:
        scope = "system" if self.system else "user"
        return self.config / "systemd" / scope / f"{self.name}.service"

    @property
    def env_file(self) -> Path:
        return self.config / "longhaul" / f"{self.name}.env"

    def render(self, service: Service) -> str:
        program, *arguments = service.argv
        if re.search(rf"[\"'\\{_CONTROL}]", program):
            raise StackError(f"systemd runs no program with a quote or backslash: {program!r}.")
        words = [program, *(each.replace("$", "$$") for each in arguments)]
        # It is read as a pattern.
        env_file = re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", str(self.env_file))
        network = ["Wants=network-online.target", "After=network-online.target"]
        lines = [
            f"# {MARK}",
            f"{_DATA}{json.dumps(str(service.data))}",
            "[Unit]",
            f"Description=longhaul ({self.name})",
            *(network if self.system else ()),
            "StartLimitIntervalSec=0",
            "",
            "[Service]",
            "Type=exec",
            *([f"User={_bare(service.user)}"] if service.user else ()),
            f"WorkingDirectory={_bare(str(service.folder))}",
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in service.env.items()),
            f"EnvironmentFile={_bare(env_file)}",
            f"ExecStart={' '.join(map(_quoted, words))}",
            "Restart=on-failure",
            f"RestartSec={RESTART_SECONDS}",
            f"RestartPreventExitStatus={BAD_CONFIGURATION}",
            "# It stops its own children in order: workers first, servers last.",
            "KillMode=mixed",
            f"TimeoutStopSec={service.stop_seconds}",
            "# An agent that runs out of memory does not take the rest with it.",
            "OOMPolicy=continue",
            "# What it prints there has a token and passwords.",
            "StandardOutput=null",
            "StandardError=journal",
            f"SyslogIdentifier={self.name}",
            "",
            "[Install]",
            f"WantedBy={'multi-user' if self.system else 'default'}.target",
        ]
        return "\n".join(lines) + "\n"

    def stop(self) -> None:
        self._systemctl("stop", self.unit.name)

    def start(self, service: Service) -> str | None:
        self._systemctl("daemon-reload")
        self._systemctl("enable", "--now", self.unit.name)
        linger = ("loginctl", "enable-linger", str(os.getuid()))
        if self.system or run_tool(*linger, "--no-ask-password", may_fail=True) is not None:
            return None
        return f"It runs only while you are logged in, until you run: sudo {' '.join(linger)}"

    def remove(self) -> None:
        self._systemctl("disable", self.unit.name)
        self.unit.unlink()
        self._systemctl("daemon-reload")
        run_tool("systemctl", *self._scope, "reset-failed", self.unit.name, may_fail=True)

    def status(self) -> ServiceStatus:
        lines = self._systemctl("show", f"--property={_SHOWN}", self.unit.name).splitlines()
        shown = dict(line.split("=", 1) for line in lines if "=" in line)
        data = re.search(f"^{_DATA}(.*)", self.unit.read_text("utf-8"), re.MULTILINE)
        if not data:
            raise StackError(f"{self.unit} no longer names its data folder. Install it again.")
        return ServiceStatus(
            running=shown.get("ActiveState") == "active",
            state=f"{shown.get('ActiveState')} ({shown.get('SubState')})",
            pid=int(shown.get("MainPID") or 0) or None,
            last_exit=int(shown.get("ExecMainStatus") or 0) or None,
            data=Path(json.loads(data[1])),
        )

    def logs(self, data: Path) -> str:
        return " ".join(["journalctl", *self._scope, "-u", self.name])

    @property
    def _scope(self) -> list[str]:
        return [] if self.system else ["--user"]

    def _systemctl(self, *arguments: str) -> str:
        return run_tool("systemctl", *self._scope, *arguments) or ""


def _quoted(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word.replace("%", "%%"))
    return '"' + re.sub(f"[{_CONTROL}]", lambda found: rf"\x{ord(found[0]):02x}", escaped) + '"'


def _bare(value: str) -> str:
    """For the settings that take the rest of their line as it is, and know no quotes."""
    if re.search(rf"[{_CONTROL}]|[ \\]\Z", value):
        why = "a control character, or ends in a space or a backslash"
        raise StackError(f"A systemd unit cannot name {value!r}, which has {why}.")
    return value.replace("%", "%%")
