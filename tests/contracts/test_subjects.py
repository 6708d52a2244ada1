"""How sessions are named in subjects, and whose inbox a reply may go to."""

import hashlib

import pytest

from longhaul_contracts import subjects
from longhaul_contracts.subjects import SessionKey


@pytest.mark.parametrize("session_id", ["fix-42", "A_b", "x" * 128])
def test_a_plain_id_stands_in_its_subject(session_id):
    assert SessionKey.of("acme", session_id).subject("cmd") == f"longhaul.acme.cmd.{session_id}"


@pytest.mark.parametrize(
    "session_id", ["a.b", "*", ">", "a b", "a\n", "é", "x" * 129, "h=" + "0" * 64]
)
def test_any_other_id_is_hashed(session_id):
    key = SessionKey.of("acme", session_id)
    assert key.token == "h=" + hashlib.sha256(session_id.encode()).hexdigest()
    assert key.well_formed
    assert SessionKey.in_subject(key.rpc_subject("tool.execute")) == key


@pytest.mark.parametrize("token", ["", "a/b", "h=12", "h=" + "A" * 64, "x" * 129])
def test_a_token_that_no_id_gives_is_not_well_formed(token):
    assert not SessionKey("acme", token).well_formed


@pytest.mark.parametrize(
    ("tenant", "reply", "owned"),
    [
        ("acme", "_INBOX_acme.1", True),
        ("acme", "_INBOX_acme-2.1", False),
        ("acme", "_INBOX.1", False),
        ("default", "_INBOX.1", True),
        ("default", "longhaul.default.cmd.s", False),
    ],
)
def test_a_tenant_owns_only_its_own_inbox(tenant, reply, owned):
    assert subjects.owns_inbox(tenant, reply) == owned
