"""infra/Dockerfile, as far as it can be followed with no engine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from longhaul import Client
from tests.infra.composing import Compose
from tests.infra.containers import DOCKERFILE, ENTRYPOINT, ROOT
from tests.infra.turn import run_a_turn
from tests.programs import OPENCODE_VERSION

STAGES = {
    found[2]: (found[1], found[3].replace("\\\n", "").splitlines())
    for found in re.finditer(r"^FROM (\S+) AS (\w+)$(.*?)(?=^FROM|\Z)", DOCKERFILE, re.M | re.S)
}


def given(word, *stages):
    lines = (line for name in stages for line in STAGES[name][1])
    return [line.partition(" ")[2] for line in lines if line.startswith(f"{word} ")]


def test_both_run_under_an_init_as_an_ordinary_user_on_pinned_bases():
    assert ENTRYPOINT[0] == "tini"
    assert given("USER", "services", "worker") == ["10001:10001"] * 2
    for base, _ in STAGES.values():
        assert base in STAGES or re.search(r":v?\d+\.\d+\.\d+", base)
    assert f"opencode-ai@{OPENCODE_VERSION} " in DOCKERFILE


def test_the_build_is_given_what_it_copies_and_nothing_else():
    copies = [each.split()[:-1] for each in given("COPY", *STAGES) if "--from" not in each]
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    assert sorted(source for each in copies for source in each) == sorted(allowed)


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_what_the_slim_image_installs_runs_every_service(host, postgres_url, tmp_path):
    """Its COPY and pip steps, into a virtual environment."""
    image = tmp_path / "image"
    subprocess.run([sys.executable, "-m", "venv", image], check=True)
    env = {**os.environ, "PATH": f"{image}/bin{os.pathsep}{os.environ['PATH']}"}
    stages = ("wheel", "shared", "services")
    for *sources, target in map(str.split, given("COPY", *stages)):
        for source in sources:
            if target.endswith("/"):
                (folder := Path(f"{image}{target}")).mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / source, folder)
            else:
                shutil.copytree(ROOT / source, f"{image}{target}")
    for step in (each for each in given("RUN", *stages) if "pip " in each):
        step = re.sub(r" (?=/src|/wheel|/opt)", f" {image}", re.sub(r"^--mount\S+", "", step))
        subprocess.run(step, shell=True, env=env, check=True, stdout=subprocess.DEVNULL)
    assert not list(image.glob("lib/*/site-packages/*codex*"))
    assert not list(image.glob("lib/*/site-packages/claude*"))

    host.programs = image / "bin"
    compose = Compose(host, postgres_url, WORKERS="1")
    await host.collect("collector", 4318)
    await compose.up()
    async with Client(await compose.nats_url()) as client:
        await run_a_turn(client)
