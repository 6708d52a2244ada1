"""A sound history passes, and each way of doctoring it is named by the right check."""

import copy
import json
import subprocess
import sys

import pytest

from tests.chaos import checker
from tests.chaos.workload import repository, shell
from tests.product import command, prompt

AT, NOW = "2030-01-01T00:00:00.000Z", 1_893_456_000
STEPS = {mark: shell("/effects", mark) for mark in ("a", "b", "c")}
GO = {"commandId": "go", "commandSeq": 1, "body": prompt(list(STEPS.values()))}
NO = {"commandId": "no", "body": {"type": "agent.respond-user-input", "requestId": "r1"}}


def started(mark):
    return "agent.tool.started", {"toolCallId": mark, "input": {"command": STEPS[mark]["shell"]}}


def completed(mark, status, output=""):
    return "agent.tool.completed", {"toolCallId": mark, "status": status, "output": output}


def ack(command_id, **fields):
    return {"kind": "command.ack", "commandId": command_id, "status": "received", **fields}


def saved(worker, digest):
    return "supervisor.checkpoint.saved", {"folder": f"/{worker}/s", "manifest": {"sha256": digest}}


CLONE = ["README:chaos", "changes:start"]
FILES = {name: [*CLONE, *(f"changes:{mark}" for mark in name)] for name in ("", "a", "ab")}


def output(worker, lines):
    return f"/{worker}/s\n{' '.join(lines)}\n"


STORY = {
    "bound": ("supervisor.session.bound", {"body": {"repositories": [repository("url", "s")]}}),
    "go": ("supervisor.command.received", GO),
    "w1": ("supervisor.runtime.attached", {"worker": "w1", "generation": 1}),
    "turn": ("agent.turn.started", {"turnId": "t1"}),
    "a": started("a"),
    "a ends": completed("a", "ok", output("w1", CLONE)),
    "saved": saved("w1", "a"),
    "w1 lost": ("supervisor.runtime.detached", {"worker": "w1", "generation": 1}),
    "w2": ("supervisor.runtime.attached", {"worker": "w2", "generation": 2}),
    "b": started("b"),
    "b ends": completed("b", "ok", output("w2", FILES["a"])),
    "b saved": saved("w2", "ab"),
    "asked": ("agent.user-input.requested", {"requestId": "r1", "toolCallId": "c"}),
    "no": ("supervisor.command.received", NO),
    "resolved": ("agent.user-input.resolved", {"requestId": "r1", "outcome": "denied"}),
    "c": started("c"),
    "c ends": completed("c", "denied"),
    "rpc": ("supervisor.rpc.requested", {"requestId": "q"}),
    "rpc ends": ("supervisor.rpc.completed", {"requestId": "q", "status": "ok"}),
    "result": (
        "agent.message.completed",
        {"messageId": "m0", "text": '{"status":"ok","value":"q"}'},
    ),
    "said": ("agent.message.completed", {"messageId": "m1"}),
    "pushed": ("supervisor.repository.pushed", {"branch": "s", "sha": "ab"}),
    "end": ("agent.turn.completed", {"turnId": "t1", "status": "completed", "commandIds": ["go"]}),
    "w2 idle": ("supervisor.runtime.detached", {"worker": "w2", "generation": 2}),
}


def frame(seq, type_, payload):
    return {"seq": seq, "occurredAt": AT, "body": {"type": type_, "payload": payload}}


def history(story=None):
    """`story` gives, for an event's name, the events that take its place."""
    events = [each for name, event in STORY.items() for each in (story or {}).get(name, [event])]
    frames = [frame(seq, *event) for seq, event in enumerate(events, 1)]
    made = checker.History(consumers={"LONGHAUL_default_CMD/binder"})
    made.sent["s"] = {"go": command("go", GO["body"], 1), "no": command("no", NO["body"])}
    made.answers["s"] = [ack("go", commandSeq=1), ack("no"), ack("no")]
    made.logs["s"] = [(each["seq"], json.dumps(each).encode()) for each in frames]
    for seq, (type_, _) in enumerate(events, 1):  # A checkpoint commits with the event before it.
        made.transactions["s"][seq] = seq - (type_ == "supervisor.checkpoint.saved")
    made.checkpoints = copy.deepcopy(FILES)
    made.branches = {"main": {"": CLONE}, "s": copy.deepcopy(FILES)}
    made.streamed["s"] = {data for _, data in made.logs["s"]}
    made.replayed["s"] = frames
    made.effects = [(mark, phase, NOW) for mark in "ab" for phase in ("began", "ended")]
    return made


def changed(name, **fields):
    type_, payload = STORY[name]
    return {name: [(type_, {**payload, **fields})]}


def twice(name):
    return {name: [STORY[name]] * 2}


def assert_found(doctored, check, words):
    found = checker.check(doctored)
    assert any(each.check == check and words in each.detail for each in found), found


def test_a_sound_history_passes():
    assert checker.check(history()) == []


@pytest.mark.parametrize("files", ["a", "ab"])
def test_a_call_that_was_cut_short_may_or_may_not_have_made_its_change(files):
    story = {**changed("b ends", status="unknown"), **changed("pushed", sha=files)}
    assert checker.check(history({**story, "b saved": [saved("w2", files)]})) == []


FAILED = "supervisor.repository.failed", {"turnId": "t1", "error": {"message": "refused"}}
SKIPPED = "supervisor.checkpoint.skipped", {"reason": "damaged"}


@pytest.mark.parametrize(
    ("story", "check", "words"),
    [
        ({"no": []}, "commands", "acked, and is not in the log"),
        (twice("no"), "commands", "decided 2 times"),
        (changed("no", commandId="other"), "commands", "never sent"),
        (changed("go", body=prompt("else")), "commands", "not logged as it was sent"),
        (changed("go", commandSeq=2), "commands", "applied as [2]"),
        (changed("no", errorCode="longhaul.command-conflict"), "commands", "did not deserve"),
        ({"w1 lost": []}, "workers", "a second worker"),
        (changed("w2", generation=1), "workers", "old generation"),
        (twice("w1 lost"), "workers", "detaches a worker that is not attached"),
        ({"w1 lost": [STORY["w1 lost"], STORY["saved"]]}, "workers", "was not attached"),
        ({"w2": [STORY["w2"], STORY["saved"]]}, "workers", "was not attached"),
        (changed("b ends", output=output("w1", FILES["a"])), "workers", "was not attached"),
        ({"w2 idle": []}, "workers", "still attached"),
        ({"b": [], "b ends": []}, "effects", "without an agent.tool.started"),
        (twice("a"), "effects", "started 2 times"),
        (changed("b ends", status="denied"), "effects", "without permission"),
        (changed("asked", toolCallId="b"), "effects", "without permission"),
        (changed("b ends", output=output("w2", CLONE)), "files", "lacks ['changes:a']"),
        (changed("a ends", output=output("w1", [])), "files", "lacks ['README:chaos'"),
        (changed("b ends", output=output("w2", FILES["a"] * 2)), "files", "more than once"),
        (changed("a ends", output=output("w1", FILES["a"])), "files", "no call had begun"),
        ({"w2": [STORY["w2"], SKIPPED]}, "checkpoints", "skips a checkpoint"),
        ({"w2": [STORY["w2"], ("supervisor.files.lost", {})]}, "checkpoints", "lost files"),
        ({"saved": []}, "checkpoints", "with no checkpoint of ['changes:a']"),
        ({**changed("a ends", status="error"), "saved": []}, "checkpoints", "with no checkpoint"),
        ({"b saved": [saved("w2", "a")]}, "checkpoints", "lacks ['changes:b']"),
        ({"saved": [saved("w1", "ab")]}, "checkpoints", "['changes:b'], which no call had begun"),
        (changed("pushed", sha="other"), "pushes", "branch lacks"),
        (changed("pushed", branch="main"), "pushes", "branch lacks"),
        (changed("pushed", sha="a"), "pushes", "lacks ['changes:b']"),
        ({"pushed": []}, "pushes", "completed without pushing"),
        ({"pushed": [FAILED]}, "pushes", "a failed push: refused"),
        ({"end": []}, "outcomes", "turn t1 has 1 beginnings and 0"),
        (changed("end", commandIds=[]), "outcomes", "prompt go has 1 beginnings and 0"),
        (twice("c ends"), "outcomes", "call c has 1 beginnings and 2"),
        ({"resolved": []}, "outcomes", "request r1 has 1 beginnings and 0"),
        (twice("rpc ends"), "outcomes", "reverse call q has 1 beginnings and 2"),
        (changed("rpc ends", status="error"), "reverse calls", "failed"),
        (changed("rpc ends", status="cancelled"), "reverse calls", "which the log lacks"),
        (twice("no"), "outcomes", "took 2 answers"),
        (twice("said"), "outcomes", "said 2 times"),
        ({"c": [], "c ends": []}, "outcomes", "completed without ['c']"),
        (changed("end", status="failed", error={"code": "x.y"}), "outcomes", "failed with"),
    ],
)
def test_a_doctored_log_fails(story, check, words):
    assert_found(history(story), check, words)


OTHER = frame(2, "agent.message.completed", {})
REJECTED = ack("no", status="rejected", errorCode="longhaul.already-answered")
AHEAD = {"kind": "runtime.state", "nextEventSeq": 99}


def effect(index, at):
    return lambda h: h.effects.__setitem__(index, (*h.effects[index][:2], at))


@pytest.mark.parametrize(
    ("doctor", "check", "words"),
    [
        (lambda h: h.answers["s"].pop(0), "commands", "never acked"),
        (lambda h: h.answers["s"].append(REJECTED), "commands", "contradicts"),
        (lambda h: h.answers["s"].append({"kind": "frame.rejected"}), "commands", "well-formed"),
        (lambda h: h.answers["s"].append(AHEAD), "commands", "the log lacks"),
        (lambda h: h.logs["s"].pop(7), "history", "seqs"),
        (lambda h: h.streamed["s"].add(json.dumps(OTHER).encode()), "history", "was streamed"),
        (lambda h: h.replayed["s"].append(OTHER), "history", "was replayed"),
        (lambda h: h.streamed["s"].remove(h.logs["s"][2][1]), "published", "[3]"),
        (lambda h: h.effects.append(("a", "began", NOW)), "effects", "ran twice"),
        (lambda h: h.effects.pop(), "effects", "logged as ok"),
        (effect(0, NOW - 0.1), "effects", "before it was logged"),
        (effect(1, NOW + 2), "effects", "still running"),
        (lambda h: h.transactions["s"].update({7: 7}), "checkpoints", "6 was committed with no"),
        (lambda h: h.checkpoints["ab"].append("changes:a"), "checkpoints", "more than once"),
        (lambda h: h.checkpoints["ab"].append("changes:c"), "checkpoints", "no call had begun"),
        (lambda h: h.in_clear.update(a=["cache/log:a"]), "checkpoints", "in clear"),
        (lambda h: h.branches["s"]["ab"].remove(CLONE[0]), "pushes", "lacks ['README:chaos']"),
        (lambda h: h.branches["s"].update(new=[*CLONE, "x:y"]), "pushes", "commit new has"),
        (lambda h: h.branches["main"].update(a=CLONE), "pushes", "main has moved"),
        (lambda h: h.branches.update(other={}), "pushes", "is no session's"),
        (lambda h: h.processes.append("sleep 9"), "rest", "process"),
        (lambda h: h.leased.append("s"), "rest", "lease"),
        (lambda h: h.consumers.add("LONGHAUL_default_EVENT/s"), "rest", "consumer"),
    ],
)
def test_doctored_evidence_fails(doctor, check, words):
    doctor(doctored := history())
    assert_found(doctored, check, words)


def test_a_call_that_was_frozen_when_it_was_fenced_must_never_act_again():
    doctored = history(changed("b ends", status="unknown"))
    effect(3, NOW + 0.2)(doctored)
    assert checker.check(doctored) == []
    doctored.frozen["b"] = NOW + 0.1
    assert_found(doctored, "effects", "thawed after it was fenced")


@pytest.mark.parametrize("file", checker.UNTRACKED)
def test_an_ignored_file_or_one_in_the_home_must_be_kept_and_never_pushed(file):
    step = {"toolCallId": "b", "input": {"command": shell("/effects", "b", file=file)["shell"]}}
    made = history({"b": [("agent.tool.started", step)], **changed("pushed", sha="a")})
    made.checkpoints["ab"] = FILES["a"]
    del made.branches["s"]["ab"]
    assert_found(made, "checkpoints", f"lacks ['{file}:b']")
    made.checkpoints["ab"] = [*FILES["a"], f"{file}:b"]
    assert checker.check(made) == []
    made.branches["s"]["a"].append(f"{file}:b")
    assert_found(made, "pushes", f"has ['{file}:b']")


def test_the_checker_loads_nothing_of_longhauls():
    code = f"import runpy, sys; runpy.run_path({checker.__file__!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "json" in loaded
    assert not [name for name in loaded if name.startswith("longhaul")]
