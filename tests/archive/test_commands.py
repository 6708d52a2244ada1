"""The commands as a person runs them, on local stacks."""

import shutil

import pytest

from tests.e2e.machine import Machine, script

pytestmark = pytest.mark.slow


def done(command):
    assert command.status == 0, command.err
    return command


def test_a_session_is_moved_backed_up_and_deleted(tmp_path):
    for name in ("a", "b", "c"):
        (tmp_path / name).mkdir()
    with Machine(tmp_path / "a") as a, Machine(tmp_path / "b") as b, Machine(tmp_path / "c") as c:
        up = a.up()
        flags = ("--agent", "scripted", "--allow", "*")
        done(a.turn(script({"shell": "echo walrus > f"}), *flags))
        done(a.run("fork", a.session, "--session", "fork"))
        export, backup = tmp_path / "fork.export", tmp_path / "all.backup"
        assert "Exported 'fork'" in done(a.run("export", "fork", export)).out
        assert export.stat().st_mode & 0o777 == 0o600
        assert "--overwrite" in a.run("export", "fork", export).err
        with backup.open("wb") as file:
            assert "Backed up 2 sessions" in done(a.run("backup", "-", stdout=file)).err
        assert "in use" in a.run("restore", backup).err
        done(a.run("delete", a.session))
        assert "no session" in a.run("delete", "other").err
        done(a.run("checkout", "fork", tmp_path / "out"))
        assert (tmp_path / "out/f").read_text() == "walrus\n"
        up.close()
        assert "Backed up 1 sessions" in done(a.run("backup", tmp_path / "stopped.backup")).out

        assert "checksum" in b.run("import", "-", typed=export.read_bytes()[:-1]).err
        assert not b.data.exists()
        done(b.run("import", "-", typed=export.read_bytes()))
        cat = script({"shell": "cat f"})
        assert "walrus" in done(b.run("run", "--session", "fork", "--json", cat)).out

        c.data.mkdir()
        shutil.copy(a.data / "secret.keys", c.data)
        assert "Restored 2 sessions" in done(c.run("restore", backup)).out
        assert "no damage" in done(c.run("verify")).out
        assert "not empty" in c.run("restore", backup).err


def test_nothing_of_a_deleted_sessions_output_is_left_outside_postgres(tmp_path):
    def holders():
        files = (each for each in machine.data.rglob("*") if each.is_file())
        found = (each for each in files if b"lahwran" in each.read_bytes())
        return {each.relative_to(machine.data).parts[0] for each in found} - {"postgres"}

    with Machine(tmp_path) as machine:
        done(machine.turn("hello", "--agent", "scripted", "--allow", "*"))
        done(machine.run("fork", machine.session, "--session", "fork"))
        steps = script({"shell": "echo narwhal | rev | tee f"})
        done(machine.run("run", "--session", "fork", steps))
        assert holders() >= {"nats", "payloads"}
        done(machine.run("delete", "fork"))
        assert not holders()
