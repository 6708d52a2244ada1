"""`make test-containers`: builds the images, and runs this folder's tests on a real engine."""

import argparse
import json
import os
import subprocess
import sys

from tests.containers.compose import compose_program
from tests.containers.engine import ROOT, Unavailable, find_engine
from tests.containers.images import PUBLISHED, Images


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--pull", action="store_true", help="pull the published images")
    options, rest = parser.parse_known_args()
    engine = find_engine()
    images = Images(engine, options.pull)
    built = {target: images.build(target) for target in ("services", "worker")}
    chosen = {variable: images.choose(variable) for variable in PUBLISHED}
    compose_program(engine.program)  # While there is still a network.

    if own := engine.program == "podman":
        built["systemd"] = "localhost/longhaul-systemd:test"
        engine.build(built["systemd"], ROOT / "tests/containers/systemd", WORKER=built["worker"])
    plan = {"program": engine.program, "cut_off": own, "built": built, "images": chosen}
    command = [sys.executable, "-m", "pytest", "-ra", "--timeout=900"]
    command.append("-otestpaths=tests/containers")
    if own:
        command = ["unshare", "--net", sys.executable, "-m", "tests.containers.cut_off", *command]
        # A plain user may make a network namespace only within Podman's user namespace.
        command = ["podman", "unshare", *command] if os.getuid() else command
    env = os.environ | engine.variables | {"TEST_CONTAINERS": json.dumps(plan)}
    env |= {name: chosen[name] for name in ("NATS_IMAGE", "POSTGRES_IMAGE")}
    # testcontainers' reaper is an image too, which would have to be pulled.
    env["TESTCONTAINERS_RYUK_DISABLED"] = "true"
    status = subprocess.call([*command, *rest], cwd=ROOT, env=env)
    version = engine.run(
        "version", "--format={{.Version}}" if own else "--format={{.Server.Version}}"
    )
    print(f"On {engine.program} {version}, with:", *images.account(), sep="\n  ")
    return status


try:
    sys.exit(main())
except Unavailable as error:
    sys.exit(f"The container tests were skipped. {error}")
