"""What `longhaul doctor` says of the pool's sandbox and programs, and of a worker's credentials."""

from longhaul.cli.admin import doctor
from longhaul.settings import Settings


async def findings(tmp_path, **pool):
    settings = Settings(data=tmp_path, pools={"default": pool})
    return [f"{level} {text}" async for level, text in doctor.check_agents(settings)]


async def test_each_program_is_run_and_only_a_configured_one_must_work(tmp_path):
    absent = {"command": [str(tmp_path / "absent")]}
    found = await findings(tmp_path, programs={"codex": "false"}, acp={"own": absent})
    assert found[0] == "ok The local sandbox of the pool default opens, and confines nothing"
    assert "(Claude Code), bundled, at " in found[1]
    codex, own = (each for each in found if each.startswith("FAIL"))
    assert "false exited with 1" in codex
    assert own.startswith("FAIL acp:own: ")


async def test_a_sandbox_that_does_not_open_is_a_fault(tmp_path):
    [found] = await findings(tmp_path, sandbox="cardboard")
    assert found.startswith("FAIL The cardboard sandbox of the pool default does not open.")


async def test_only_a_workers_credentials_need_not_list_the_workers(longhaul_servers):
    async def levels(url):
        return [level async for level, _ in doctor.check_installation(Settings(nats_url=url))]

    assert await levels(longhaul_servers.worker_nats_url) == ["ok", "ok"]
    # No journal is running.
    assert await levels(longhaul_servers.nats_url) == ["ok", "FAIL"]
