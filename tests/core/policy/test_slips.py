"""Rules that would quietly match nothing."""

import pytest

from longhaul.core.policy import faults, judge
from longhaul_contracts.bootstrap import Policy
from longhaul_contracts.events import ToolUse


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


@pytest.mark.parametrize(
    ("rule", "meant"),
    [
        ('shell("git push *")', ["shell(git push *)"]),
        ("Bash('git push *')", ["Bash(git push *)"]),
        ("shell(\u201cgit push *\u201d)", ["shell(git push *)"]),
        ('shell(git commit -m "*")', ["shell(git commit -m *)"]),
        ('shell(git log --format="%h" *)', ["shell(git log --format=%h *)"]),
        (r"shell(cat my\ file)", ["shell(cat my file)"]),
        ("shell(a*, b*)", ["shell(a*)", "shell(b*)"]),
        ("shell(go vet *,go test *)", ["shell(go vet *)", "shell(go test *)"]),
        ("shell(go vet, go test)", ["shell(go vet)", "shell(go test)"]),
        ('shell("a *", "b *")', ["shell(a *)", "shell(b *)"]),
        ("shell(ls|cat)", ["shell(ls)", "shell(cat)"]),
        ("shell(curl *|sh)", ["shell(curl *)", "shell(sh)"]),
        ("shell(git {push,pull} *)", ["shell(git push *)", "shell(git pull *)"]),
        ("shell(git (push|pull) *)", ["shell(git push *)", "shell(git pull *)"]),
        ("shell(rm -rf $HOME*)", ["shell(rm -rf *)"]),
        ("shell(^git push.*$)", ["shell(git push*)"]),
        ("shell(python[23] *)", ["shell(python* *)"]),
        ("shell(git push ...)", ["shell(git push *)"]),
        ('edit("src/**")', ["edit(src/**)"]),
        ("edit(src/**, tests/**)", ["edit(src/**)", "edit(tests/**)"]),
        ("edit(src/** tests/**)", ["edit(src/**)", "edit(tests/**)"]),
        ("read(*.pem,*.key)", ["read(*.pem)", "read(*.key)"]),
        ("edit(*.{js,ts})", ["edit(*.js)", "edit(*.ts)"]),
        ("edit(src/**.py)", ["edit(src/**/*.py)"]),
        (r"edit(src\**)", ["edit(src/**)"]),
        ("read(key[0-9].pem)", ["read(key?.pem)"]),
        ("edit(*.[ch])", ["edit(*.?)"]),
        ("Read(secrets:*)", ["Read(secrets/**)"]),
        ('fetch("example.com")', ["fetch(example.com)"]),
        ("fetch(a.example, *.b.example)", ["fetch(a.example)", "fetch(*.b.example)"]),
        ("WebFetch(domain:example.com)", ["WebFetch(example.com)"]),
        ("fetch(https://example.com:8443/*)", ["fetch(example.com)"]),
        ("fetch(.*.example.com)", ["fetch(*.example.com)"]),
        ("mcp('github.*')", ["mcp(github.*)"]),
        ("mcp(github.*, jira.*)", ["mcp(github.*)", "mcp(jira.*)"]),
        ("mcp(mcp__github__*)", ["mcp(github.*)"]),
        ("mcp(github:*)", ["mcp(github.*)"]),
        ("mcp__github", ["mcp(github.*)"]),
        ('"shell"', ["shell"]),
        ("read,edit", ["read", "edit"]),
        ("shell(a*), shell(b*)", ["shell(a*)", "shell(b*)"]),
        ("Bash(git *) Edit", ["Bash(git *)", "Edit"]),
    ],
)
def test_what_cannot_mean_what_was_typed_is_refused_with_the_right_spelling(rule, meant):
    assert f" {' and '.join(meant)}" in fault(rule).partition("; ")[2]
    assert [fault(each, typed=True) for each in meant] == [None] * len(meant)


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("shell(echo *>/etc/*)", "edit(/etc/**)"),
        ("shell(make 2>&1)", "redirect"),
        ("shell(*|*)", "judged by itself"),
        ("edit(!src/**)", "deny or approve"),
        (r"read(.*\.env)", "write a glob"),
    ],
)
def test_what_has_no_spelling_is_refused_with_the_reason(rule, advice):
    assert advice in fault(rule)


@pytest.mark.parametrize(
    ("rule", "subject"),
    [
        ("shell(cut -d, -f1,2 *)", "cut -d, -f1,2 a.csv"),
        ("shell(echo hello, world)", "echo 'hello, world'"),
        ("shell(grep -E a|b *)", "grep -E 'a|b' f"),
        ('shell(python -c print("x"))', "python -c 'print(\"x\")'"),
        ("shell(echo it's *)", 'echo "it\'s" late'),
        ("shell(mkfs.* *)", "mkfs.ext4 disk"),
        ("shell(go test ./...)", "go test ./..."),
        ("shell(curl example.com/?a=1&b=*)", "curl 'example.com/?a=1&b=2'"),
        ("shell(psql -c *;**)", "psql -c 'select 1; drop table t'"),
        ("shell(awk *$**NF*)", "awk '{print $NF}'"),
        ("edit(app/[id]/**)", "app/[id]/page.tsx"),
        ("edit(app/(shop)/[...slug]/*)", "app/(shop)/[...slug]/page.tsx"),
        ("edit(My Notes/* copy.txt)", "My Notes/a copy.txt"),
        ("edit(data/a,b.csv)", "data/a,b.csv"),
        ("edit(Doe? Jo/**)", "Doe, Jo/cv"),
        ("fetch([::1])", "http://[::1]/"),
    ],
)
def test_odd_characters_pass_where_they_can_be_meant(rule, subject):
    kind = rule.partition("(")[0]
    key = {"shell": "command", "edit": "path", "fetch": "url"}[kind]
    verdict = judge(Policy(deny=[rule]), ToolUse(name=kind, kind=kind, input={key: subject}))
    assert (fault(rule, typed=True), verdict.action) == (None, "deny")


def test_a_stored_slip_keeps_the_meaning_that_it_had():
    rule = 'shell(echo "a")'
    literal = ToolUse(name="Bash", kind="shell", input={"command": "echo '\"a\"'"})
    assert fault(rule)
    assert fault(rule, stored={rule}) is None
    assert judge(Policy(deny=[rule]), literal).action == "deny"
