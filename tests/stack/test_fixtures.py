"""The pytest plugin, used as a product would use it."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

PRODUCT_TESTS = """
import os, nats, psutil, psycopg, pytest

pytest_plugins = ["longhaul.testing"]

@pytest.mark.parametrize("round", [1, 2])
async def test_starts_empty_and_leaves_a_mess(round, nats_url, postgres_url):
    async with await nats.connect(nats_url) as client:
        assert await client.jetstream().streams_info() == []
        await client.jetstream().add_stream(name="LEFT", subjects=["left"])
    global left_open
    left_open = psycopg.connect(postgres_url, autocommit=True)
    left_open.execute("CREATE TABLE left_behind (n int)")
    others = "SELECT count(*) FROM pg_database WHERE datname LIKE 'test%'"
    assert left_open.execute(others).fetchone() == (1,)
    with open("pids", "w") as file:
        print(*(child.pid for child in psutil.Process().children()), file=file)
"""


@pytest.mark.slow
def test_a_product_gets_clean_servers_when_docker_does_not_answer(tmp_path: Path):
    (tmp_path / "test_product.py").write_text(PRODUCT_TESTS)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-o", "asyncio_mode=auto"],
        cwd=tmp_path,
        env={**os.environ, "DOCKER_HOST": f"unix://{tmp_path}/absent.sock"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "2 passed" in run.stdout
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    assert [psutil.pid_exists(pid) for pid in pids] == [False, False]
