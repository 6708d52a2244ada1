"""Keeps generated sessions off the one worker, and generated requests from waiting for them."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict):
        case.body.pop("pool", None)
    if case.path.endswith("/models"):
        case.query = {"pool": "listing"}
    if case.path in ("/api/chat", "/api/runs") and isinstance(case.body, dict):
        case.body["wait"] = 0
    if case.path.endswith("/events"):
        case.query = {**(case.query or {}), "follow": "false"}
    if case.path == "/api/runs/{sessionId}":
        case.query = {"wait": "0"}
