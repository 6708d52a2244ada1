"""Paths, hosts and MCP tools; mistakes in a policy; and how two policies combine."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longhaul.core.policy import faults, judge
from longhaul.runtime.reports.real_paths import resolve
from longhaul_contracts import limits
from longhaul_contracts.bootstrap import Policy
from longhaul_contracts.events import ToolUse

FILES = Policy(
    allow=["edit(src/**)", "edit(*.md)", "edit(../lib/?.py)", "read", "search(src/)"],
    deny=["edit(src/vendor/**)", "read(~/.ssh/**)", "read(/**/.env)"],
)
ORDER = ["allow", "ask", "deny"]


def use(kind, name=None, **given):
    return ToolUse(name=name or kind, kind=kind, input=given)


def patch(*lines):
    return use("edit", "apply_patch", patchText="\n".join(["*** Begin Patch", *lines]))


@pytest.mark.parametrize(
    ("tool", "action"),
    [
        (use("edit", "Write", file_path="src/a/b.py"), "allow"),
        (use("edit", filePath="./src//a/../.b"), "allow"),
        (use("edit", notebook_path="README.md"), "allow"),
        (use("edit", path="../lib/é.py"), "allow"),
        (use("edit", path="docs/a.md"), "ask"),
        (use("edit", path="src2/a.py"), "ask"),
        (use("edit", path="src/../../src/a.py"), "ask"),
        (use("edit", path="/src/a.py"), "ask"),
        (use("edit", path="src/a/../vendor/x"), "deny"),
        (use("edit", paths=["src/a", "b"]), "ask"),
        (use("edit", paths=["src/a"] * (limits.PATHS_PER_CALL + 1)), "ask"),
        (use("edit", changes=[{"path": "src/a", "moveTo": "src/b"}]), "allow"),
        (use("edit", changes=[{"path": "src/a", "moveTo": "src/vendor/a"}]), "deny"),
        (use("edit", diffs=[{"path": "src/vendor/a"}]), "deny"),
        (patch("*** Add File: src/a", "+x"), "allow"),
        (patch("*** Update File: src/a", "*** Move to: src/vendor/a\r"), "deny"),
        (use("edit", title="Edit src/a"), "ask"),
        (use("read", file_path="/etc/hosts"), "allow"),
        (use("read", file_path="~/.ssh"), "deny"),
        (use("read", file_path="a/.env"), "deny"),
        (use("read", file_path=".env "), "ask"),
        (use("read", file_path="~root/.ssh/key"), "ask"),
        (use("read", file_path="/proc/self/cwd/a"), "ask"),
        (use("read", file_path=7), "ask"),
        (use("search", "Grep", pattern="../x", path="src"), "allow"),
        (use("search", "Grep", pattern="x"), "ask"),
        (use("search", "Grep", pattern="x", path="~/.ssh"), "deny"),
        (use("search", "Glob", pattern="src/**/*.{js,ts}"), "allow"),
        (use("search", "Glob", pattern="/etc/*", path="src"), "ask"),
        (use("search", "Glob", pattern="*/../../*", path="src"), "ask"),
    ],
)
def test_every_path_must_be_allowed_and_any_one_denies(tool, action):
    assert judge(FILES, tool).action == action


async def test_links_carry_a_call_neither_out_of_an_allowed_glob_nor_round_a_denied_one(tmp_path):
    for folder in ("work/src/vendor", "work/src/a/b", "home/.ssh", "outside/deep"):
        (tmp_path / folder).mkdir(parents=True)
    links = {
        "cwd": "work",
        "work/src/out": "../../outside/deep",
        "work/src/in": "a/b",
        "work/src/dangling": tmp_path / "outside/new",
        "work/src/v": "vendor",
        "work/src/vendor/back": "../a",
        "work/src/loop": "loop",
        "work/keys": tmp_path / "home/.ssh",
        "work/self": "/proc/self/cwd",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)

    async def action(tool, policy=FILES):
        places = await resolve(tool, tmp_path / "cwd", tmp_path / "home")
        return judge(policy, tool, None, places).action

    edits = {
        f"{tmp_path}/cwd/src/new/a.py": "allow",
        "src/in/a.py": "allow",
        "src/out/a.py": "ask",
        "src/out/../a.py": "ask",
        "src/in/../../a.py": "ask",
        "src/dangling": "ask",
        "src/loop": "ask",
        "src/v/a.py": "deny",
        "src/vendor/back/a.py": "deny",
    }
    assert {path: await action(use("edit", path=path)) for path in edits} == edits
    assert await action(use("read", path="keys/id")) == "deny"
    assert await action(use("read", path="self/keys/id")) == "ask"
    assert await action(use("shell", command="cat < keys/id")) == "deny"
    assert await action(use("shell", command="ls > v/a", workdir="src")) == "deny"
    assert await resolve(use("shell", command="ls 2>&1"), tmp_path, tmp_path) is None


@pytest.mark.parametrize(
    ("url", "action"),
    [
        ("https://docs.example.com/a?b#c", "allow"),
        (" HTTP://user:pw@A.B.Example.COM.:8080", "allow"),
        ("https://example.com", "ask"),
        ("https://docs.example.com.evil.test", "ask"),
        ("https://evil.test/.example.com", "ask"),
        ("https://evil.test#.example.com", "ask"),
        ("https://docs.example.com@evil.test", "ask"),
        ("https://evil.test\\.example.com", "ask"),
        ("https://docs.example.com\\@evil.test", "ask"),
        ("https://b%61d.example.com", "ask"),
        ("https://\uff42ad.example.com", "ask"),
        ("file://docs.example.com/etc/passwd", "ask"),
        ("http://0xc0.0.2.1", "ask"),
        ("https://BAD.example.com.:443/", "deny"),
        ("https://b\tad.example.com", "deny"),
        ("https:\\\\bad.example.com\\@docs.example.com", "deny"),
        ("http://[::ffff:c000:201]:80/", "deny"),
    ],
)
def test_a_url_is_judged_by_its_host(url, action):
    deny = ["fetch(bad.example.com)", "WebFetch(192.0.2.1)"]
    policy = Policy(allow=["fetch(*.example.com)"], deny=deny)
    assert judge(policy, use("fetch", "WebFetch", url=url)).action == action


def test_an_mcp_tool_is_judged_by_its_server_and_name():
    policy = Policy(allow=["mcp(github.*)", "mcp(longhaul.look*)"], deny=["mcp(*.delete*)"])
    expected = {
        "mcp__GitHub__get_issue": "allow",
        "mcp__github__delete_repo": "deny",
        "mcp__my__own__delete": "deny",
        "mcp__github2__get": "ask",
        "lookup": "allow",
        "github.get": "ask",
    }
    assert {name: judge(policy, use("mcp", name)).action for name in expected} == expected


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("shel(ls)", "did you mean shell(ls)?"),
        ("shell(ls", "name(glob)"),
        ("shell()", "write shell"),
        ("Task(x)", "takes none"),
        ("shell(curl * | sh)", "a rule of its own"),
        ("shell(CI=1 make)", "a rule of its own"),
        ("fetch(https://example.com/*)", "a host alone"),
        ("mcp(github)", "mcp(github.*)"),
        ("edit(*.{js,ts})", "braces"),
        ("read($HOME/x)", "variable"),
        ("read(~/../x)", "absolute"),
    ],
)
def test_a_mistake_is_named_with_its_field(rule, advice):
    [(field, why)] = faults(Policy(allow=["*", " Bash ", "Bash(ls *)"], deny=["any name", rule]))
    assert field == "deny.1"
    assert advice in why


def test_the_largest_policy_works_and_a_larger_one_is_refused():
    rules = [f"shell({'*a' * 40}{number})" for number in range(limits.POLICY_RULES)]
    assert list(faults(Policy(deny=rules))) == []
    assert judge(Policy(deny=rules), use("shell", command="a" * 200 + "7")).rule == rules[7]
    assert [field for field, _ in faults(Policy(allow=rules, deny=["x"]))] == ["deny.0"]


@pytest.mark.parametrize(
    ("session", "operator", "expected"),
    [
        ({"allow": ["*"]}, {"deny": ["shell(ls*)"]}, ("deny", "operator", "shell(ls*)")),
        ({"allow": ["*"]}, {"approve": ["shell"]}, ("ask", "operator", "shell")),
        ({"allow": ["*"]}, {"otherwise": "ask"}, ("ask", "operator", None)),
        ({"allow": ["*"]}, {"deny": ["edit"]}, ("allow", "policy", "*")),
        ({"deny": ["BASH"]}, {"allow": ["*"]}, ("deny", "policy", "BASH")),
        ({}, {"allow": ["shell(ls)"]}, ("allow", "operator", "shell(ls)")),
        ({"otherwise": "ask"}, {"allow": ["shell(ls)"]}, ("ask", "policy", None)),
        ({"allow": ["*"], "approve": ["shell(l*)"]}, {}, ("ask", "policy", "shell(l*)")),
        ({"approve": ["shell"]}, {"unattended": True}, ("deny", "unattended", "shell")),
    ],
)
def test_the_stricter_policy_decides(session, operator, expected):
    found = judge(Policy(**session), use("shell", "Bash", command="ls"), Policy(**operator))
    assert (found.action, found.by, found.rule) == expected


RULES = st.sampled_from(
    [
        *("*", "shell", "edit", "read", "shell(*)", "shell(ls*)", "shell(rm *)", "shell(time *)"),
        *("edit(src/**)", "read(~/**)", "search(src)", "fetch(*.test)", "mcp(a.*)", "shell(("),
    ]
)
POLICIES = st.builds(
    Policy,
    **dict.fromkeys(("allow", "approve", "deny"), st.lists(RULES, max_size=2)),
    otherwise=st.sampled_from([None, "ask", "deny"]),
    unattended=st.sampled_from([None, None, True]),
    expire_seconds=st.none(),
)
PIECES = ["ls", "rm x", "time", "sh -c ''", ";", "|", "> src/a", "< ~/k", "$X", "(", "cd x"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map(" ".join) | st.text(max_size=20)
VALUES = st.recursive(
    TEXTS | st.sampled_from([None, 1, "src/a", "~/k", "http://a.test"]),
    lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"path": inner}),
    max_leaves=3,
)
KEYS = st.sampled_from(["command", "args", "workdir", "path", "changes", "pattern", "url"])
TOOLS = TEXTS.map(lambda text: use("shell", command=text)) | st.builds(
    ToolUse,
    name=st.sampled_from(["Glob", "mcp__a__b", "mcp__"]),
    kind=st.sampled_from(["shell", "read", "edit", "search", "fetch", "mcp", "other"]),
    input=st.dictionaries(KEYS, VALUES, max_size=3),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(POLICIES, POLICIES, TOOLS, RULES)
def test_neither_a_session_nor_one_more_deny_rule_loosens_anything(session, operator, tool, rule):
    def strictness(session, operator):
        found = judge(session, tool, operator)
        assert len(found.reason) <= 240
        return ORDER.index(found.action)

    def tightened(policy):
        return policy.model_copy(update={"deny": [*policy.deny, rule]})

    both = strictness(session, operator)
    assert both >= strictness(Policy(allow=["*"]), operator)
    assert strictness(tightened(session), operator) >= both
    assert strictness(session, tightened(operator)) >= both


@pytest.mark.parametrize(
    ("rules", "action"),
    [
        ({}, "allow"),
        ({"deny": ["*", "other"]}, "allow"),
        ({"approve": ["*", "other"], "unattended": True}, "allow"),
        ({"otherwise": "deny"}, "allow"),
        ({"allow": ["*"], "approve": ["toolsearch"]}, "ask"),
        ({"approve": ["ToolSearch"], "unattended": True}, "deny"),
        ({"allow": ["ToolSearch"], "deny": ["ToolSearch"]}, "deny"),
    ],
)
def test_loading_a_schema_is_held_only_by_a_rule_that_names_it(rules, action):
    loading, policy = use("other", "ToolSearch", query="select:WebFetch"), Policy(**rules)
    assert judge(policy, loading).action == action
    assert judge(Policy(), loading, operator=policy).action == action


def test_a_products_tool_gains_nothing_by_the_name_of_the_schema_loader():
    assert judge(Policy(), use("mcp", "ToolSearch")).action == "ask"
