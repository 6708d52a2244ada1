import os
import subprocess
import sys

import pytest

from tests.containers.engine import ROOT, find_engine
from tests.containers.images import Images
from tests.kubernetes.node import with_a_node
from tests.kubernetes.releases import Release
from tests.kubernetes.servers import run_servers

# The last release's commit.
RELEASED = "4545cca"


@pytest.fixture(scope="session", autouse=True)
def _as_root():
    if sys.platform != "linux" or os.geteuid():
        pytest.exit("A cluster's namespaces and cgroups need Linux, and root.", returncode=1)


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The source of the last release."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output(["git", "archive", RELEASED], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def images(released):
    """The engine that has them, and their names by their use."""
    source = Images(engine := find_engine())
    names = {target: source.build(target) for target in ("services", "worker")}
    # It runs every service too.
    names["released"] = source.build("worker", released, "released")
    return engine, names | {e: source.choose(f"{e.upper()}_IMAGE") for e in ("nats", "postgres")}


@pytest.fixture(scope="session")
def node(images, tmp_path_factory):
    engine, names = images
    archive = tmp_path_factory.mktemp("images") / "images.tar"
    several = ["--multi-image-archive"] if engine.program == "podman" else []
    engine.run("save", *several, f"--output={archive}", *names.values())
    with with_a_node(archive) as cluster:
        archive.unlink()
        yield cluster


@pytest.fixture
def release(node, images):
    """Not yet installed."""
    yield (made := Release(node.namespace(), images[1]))
    made.space.kubectl("delete", "deployments,statefulsets,pods", "--all", "--grace-period=1")


@pytest.fixture
async def servers(node):
    async with run_servers() as running:
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when == "call" and (release := item.funcargs.get("release")):
        report.sections.append(("cluster", release.space.describe()))
    return report
