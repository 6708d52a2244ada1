"""Rules that would quietly match nothing."""

import pytest

from longhaul.core.policy import faults
from longhaul_contracts.bootstrap import Policy


def fault(rule, **options):
    return next((why for _, why in faults(Policy(deny=[rule]), **options)), None)


@pytest.mark.parametrize("rule", ["rm *", "mcp__github__*", "Bas?"])
def test_a_glob_needs_a_kind(rule):
    assert "shell(rm *)" in fault(rule)


@pytest.mark.parametrize("rule", ["Bash(rm:*)", "shell(rm:*)"])
def test_claude_codes_prefix_form_is_refused_from_a_product_too(rule):
    assert "did you mean shell(rm *)" in fault(rule)


@pytest.mark.parametrize(
    ("rule", "meant"),
    [
        ("Shel", "shell"),
        ("rm", "shell(rm *)"),
        ("git push", "shell(git push *)"),
    ],
)
def test_a_near_miss_is_refused_only_where_a_person_typed_it(rule, meant):
    assert (fault(rule), f"did you mean {meant}" in fault(rule, typed=True)) == (None, True)


@pytest.mark.parametrize(
    "rule",
    ["*", "other", "WebSearch", "PowerShell", "TodoWrite", "lookup", "shell(npm run test:**)"],
)
def test_real_names_pass(rule):
    assert fault(rule, typed=True) is None
