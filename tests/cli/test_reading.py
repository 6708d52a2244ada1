"""`longhaul events`, `sessions`, `verify` and `doctor`."""

import signal

from tests.e2e.machine import frames, script

SCRIPTED = ("--agent", "scripted")


def test_events_prints_the_log_from_any_offset(machine):
    machine.turn("hello", *SCRIPTED)
    log = machine.log()
    assert [each["seq"] for each in log] == list(range(1, len(log) + 1))
    assert machine.log("--after", 3) == log[3:]
    lines = machine.run("events", machine.session).out.splitlines()
    assert [line.split()[:3] for line in lines] == [
        [str(each["seq"]), each["occurredAt"], each["body"]["type"]] for each in log
    ]


def test_events_follows_until_ctrl_c(machine):
    machine.turn("first", *SCRIPTED)
    following = machine.start("events", machine.session, "--follow", "--json").shows("first")
    machine.turn("second")
    log = machine.log()
    following.shows(f'"seq":{len(log)},').process.send_signal(signal.SIGINT)
    assert (following.status, following.err) == (130, "")
    assert frames(following.out) == log


def test_events_names_an_unknown_session(machine):
    events = machine.run("events", "no.such *", "--follow")
    assert (events.status, events.out) == (1, "")
    assert "There is no session 'no.such *'" in events.err


def test_reading_creates_no_data_folder(alone):
    sessions = alone.run("sessions")
    assert sessions.status == 1
    assert f"{alone.data} holds no sessions" in sessions.err
    assert not alone.data.exists()


def test_sessions_lists_the_newest_first_and_filters_by_state(machine, stack):
    machine.turn(script({"usage": {"tokens": 5, "usd": 0.25}}), *SCRIPTED)
    asking = ("run", *SCRIPTED, "--session", "asking", script({"shell": "true"}))
    machine.start(*asking).shows("Allow it?")
    table = machine.run("sessions", "--limit", 2).out.splitlines()
    assert [line.split()[0] for line in table] == ["SESSION", "asking", machine.session]
    assert table[2].split()[1:5] == ["idle", "scripted", "1", "$0.2500"]
    assert table == [line.rstrip() for line in table]
    by_url = {"LONGHAUL_DATA": "", "LONGHAUL_NATS_URL": stack.address["natsUrl"]}
    waiting = machine.run("sessions", "--state", "Waiting", "--json", env=by_url)
    assert [each["sessionId"] for each in frames(waiting.out)] == ["asking"]
    assert machine.run("sessions", "--state", "asleep").status == 2


def test_verify_exits_1_on_a_damaged_payload(machine):
    machine.turn(script({"shell": "seq 50000"}), *SCRIPTED, "--allow", "shell")
    sound = machine.run("verify")
    assert (sound.status, sound.out[-11:]) == (0, "no damage.\n")
    [payload] = (machine.data / "payloads" / "default" / machine.session).iterdir()
    whole = payload.read_bytes()
    machine.callback(payload.write_bytes, whole)
    payload.write_bytes(whole.replace(b"49999", b"49998"))
    damaged = machine.run("verify")
    assert damaged.status == 1
    assert f"default/{machine.session}: the payload of event" in damaged.out


def test_doctor_reports_a_sound_stack_without_its_secrets(machine, stack):
    doctor = machine.run("doctor", env={"ANTHROPIC_API_KEY": "fake-key-123"})
    assert doctor.status == 0
    for finding in ("NATS answers", "Workers: worker-1", "syncs every commit", "KEY is set"):
        assert finding in doctor.out
    assert "fake-key-123" not in doctor.out
    assert stack.address["natsUrl"] not in doctor.out


def test_doctor_exits_1_and_names_each_fault(alone):
    alone.data.write_text("not a folder")
    doctor = alone.run("doctor", env={"LONGHAUL_POOLS__DEFAULT__PROGRAMS__CLAUDE": "./absent"})
    assert doctor.status == 1
    folder, program = (line for line in doctor.out.splitlines() if line.startswith("FAIL"))
    assert f"{alone.data} is not a folder" in folder
    assert "absent is not a program" in program
