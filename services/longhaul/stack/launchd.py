"""Writes a launchd property list, and drives launchctl."""

import os
import plistlib
import re
import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longhaul.stack import StackError
from longhaul.stack.init_system import MARK, RESTART_SECONDS, Service, ServiceStatus, run_tool
from longhaul.stack.launch import BAD_CONFIGURATION

_LOG = "service.log"
_POLL_SECONDS = 0.2
# launchd reads no file of variables, and can tell success from failure but no status from another.
_SHELL = f"""# {MARK}
set -a; . "$1"; set +a; shift
trap 'kill -TERM $child' TERM
"$@" & child=$!
while wait $child; status=$?; kill -0 $child 2>/dev/null; do :; done
[ $status = {BAD_CONFIGURATION} ] && exit 0
exit $status
"""


@dataclass(frozen=True)
class Launchd:
    name: str
    system: bool
    # /Library, or the user's own.
    library: Path

    @property
    def unit(self) -> Path:
        kind = "LaunchDaemons" if self.system else "LaunchAgents"
        return self.library / kind / f"{self.name}.plist"

    @property
    def env_file(self) -> Path:
        return self.library / "Application Support" / "longhaul" / f"{self.name}.env"

    def render(self, service: Service) -> str:
        job = {
            "Label": self.name,
            "ProgramArguments": [
                *("/bin/sh", "-c", _SHELL, self.name, str(self.env_file)),
                *service.argv,
            ],
            "WorkingDirectory": str(service.folder),
            "EnvironmentVariables": {**service.env, "LONGHAUL_DATA": str(service.data)},
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": RESTART_SECONDS,
            "ExitTimeOut": service.stop_seconds,
            # What it prints there has a token and passwords.
            "StandardOutPath": os.devnull,
            "StandardErrorPath": str(service.data / _LOG),
            **({"UserName": service.user} if service.user else {}),
        }
        try:
            return plistlib.dumps(job).decode()
        except ValueError:
            raise StackError("A property list cannot hold a control character.") from None

    def stop(self) -> None:
        if self._printed() is None:
            return
        deadline = time.monotonic() + self._job().get("ExitTimeOut", 0) + RESTART_SECONDS
        # It may return, even with a failure, while the job is still on its way out.
        run_tool("launchctl", "bootout", self._target, may_fail=True)
        while self._printed() is not None:
            if time.monotonic() > deadline:
                raise StackError(f"`launchctl bootout {self._target}` did not stop it.")
            time.sleep(_POLL_SECONDS)

    def start(self, service: Service) -> str | None:
        run_tool("launchctl", "enable", self._target)
        run_tool("launchctl", "bootstrap", self._domain, self.unit)
        return None if self.system else "It starts when you log in. With --system, at boot."

    def remove(self) -> None:
        self.unit.unlink()

    def status(self) -> ServiceStatus:
        shown = dict(re.findall(r"^\t(\w[\w ]*) = (.*)", self._printed() or "", re.MULTILINE))
        last_exit = re.match(r"\d+", shown.get("last exit code", ""))
        return ServiceStatus(
            running=shown.get("state") == "running",
            state=shown.get("state", "not loaded"),
            pid=int(shown.get("pid", 0)) or None,
            last_exit=int(last_exit[0] if last_exit else 0) or None,
            data=Path(self._job()["EnvironmentVariables"]["LONGHAUL_DATA"]),
        )

    def logs(self, data: Path) -> str:
        return shlex.join(["tail", str(data / _LOG)])

    @property
    def _domain(self) -> str:
        return "system" if self.system else f"gui/{os.getuid()}"

    @property
    def _target(self) -> str:
        return f"{self._domain}/{self.name}"

    def _printed(self) -> str | None:
        return run_tool("launchctl", "print", self._target, may_fail=True)

    def _job(self) -> Any:
        return plistlib.loads(self.unit.read_bytes())
