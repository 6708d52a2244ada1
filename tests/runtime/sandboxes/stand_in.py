"""Stands in for docker, podman or kubectl: notes each call, and runs the guest on this machine.

It shows what longhaul asks for, and nothing of how an engine or a cluster would answer.
"""

import json
import os
import subprocess
import sys
from pathlib import Path


def main(here, argv):
    with (here / "calls").open("a") as calls:
        print(json.dumps(argv), file=calls)
    verb = next(each for each in argv if not each.startswith("-"))
    if (refusal := here / f"refuse-{verb}").exists():
        sys.exit(refusal.read_text())
    values = dict(each.split("=", 1) for each in argv if each.startswith("--") and "=" in each)
    apart = [] if "--mount" in values else json.loads((here / "apart.json").read_text())
    if verb == "run":
        command = [*apart, values["--entrypoint"], *argv[argv.index("-I") :]]
        os.execvp(command[0], command)
    elif verb == "exec":
        os.execvp(apart[0], [*apart, *argv[argv.index("--") + 1 :]])
    elif verb == "create":
        (here / "pod.json").write_text(text := sys.stdin.read())
        command = json.loads(text)["spec"]["containers"][0]["command"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        (here / "pod.pid").write_text(str(subprocess.Popen(command, **quiet).pid))
    elif verb == "get" and "--selector" in values:
        if (ended := here / "ended").exists():
            print(ended.read_text(), end="")
    elif verb == "get":
        print((here / "status.json").read_text())


if __name__ == "__main__":
    main(Path(sys.argv[0]).parent, sys.argv[1:])
