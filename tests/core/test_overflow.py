import pytest

from longhaul.core.session.overflow import cut
from longhaul_contracts import events, limits
from longhaul_contracts.envelope import encode_body
from longhaul_contracts.model import Stored

WHOLE = Stored(ref="sha256:" + "0" * 64, byte_size=limits.SAFE_INTEGER, sha256="0" * 64)


def started(input):
    return events.ToolStarted(
        turn_id="t1", tool_call_id="i" * 512, name="W", kind="edit", input=input
    )


@pytest.mark.parametrize("character", ["a", "é", "😀", "\0", '"'])
def test_text_is_cut_between_characters_and_no_shorter_than_it_must_be(character):
    whole = events.MessageCompleted(turn_id="t1", message_id="m", text=character * 200_000)
    short = cut(whole)
    assert whole.text.startswith(short.text)
    assert (
        limits.EVENT_BODY_BYTES - 1024 < len(encode_body(short, WHOLE)) <= limits.EVENT_BODY_BYTES
    )


def test_short_fields_survive_beside_a_long_one():
    short = cut(started({"path": "a.txt", "content": "x" * 500_000}))
    assert (short.input["path"], short.tool_call_id) == ("a.txt", "i" * 512)


@pytest.mark.parametrize("input", [{"n": list(range(100_000))}, {"k" * 200_000: 1}])
def test_bulk_that_is_not_in_long_strings_is_left_out(input):
    assert cut(started(input)) == started({})
