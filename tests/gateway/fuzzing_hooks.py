"""Keeps a generated request from waiting for a turn that no worker will run."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    if case.path in ("/api/chat", "/api/runs") and isinstance(case.body, dict):
        case.body["wait"] = 0
    if case.path.endswith("/events") or case.path == "/api/runs/{sessionId}":
        case.query = {**(case.query or {}), "follow": "false", "wait": "0"}
