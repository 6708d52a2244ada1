"""Shell commands, under an allow list and under a deny list."""

import pytest

from longhaul.core.policy import judge, shell
from longhaul_contracts.bootstrap import Policy
from longhaul_contracts.events import ToolUse

PROGRAMS = ["git status*", "git commit *", "ls*", "echo *", "cat *", "cd *", "true", "read *"]
PROGRAMS += ["[ *", "printf *", "xargs *", "find *", "./scripts/*", "CI=*"]
LISTED = Policy(allow=[*(f"shell({each})" for each in PROGRAMS), "edit(out/**)", "read(**)"])
GUARDED = Policy(
    allow=["*"],
    deny=["shell(rm *)", "shell(git push --force*)", "edit(~/.bashrc)", "read(~/.ssh/**)"],
)

# One command a line, with ⏎ for a line break in it.
ALLOWED = r"""
git status
git   status  --short
'git' "sta"t\us
git status && ls -la || echo no
git status; ls &
git status | cat -n |& cat
git status⏎ls⏎
git status \⏎  --short
git status &&⏎  ls
(git status; ls) 2>&1
{ git status; ls; } > out/log
! git status
if true; then ls; elif ls; then true; else echo no; fi
for f in a *.py; do cat "$f"; done
while read -r line; do echo "$line"; done < list
[ -f "$x" ] && ls
git status # ; rm -rf .
echo 'a; rm -rf .' "b && rm x" c\;d '$(rm x)' "\$(rm x)"
echo $(git status) "now $(ls)" `ls`
cat <(ls) <(git status)
echo $HOME ${USER} ${x:-none} $? $((1 + 2))
git status > /dev/null 2>&1
git status >&2
git status > /dev/stderr
git status > out/a 2>> out/b
git > out/a status
cat <<< 'rm x'
cat <<'E'⏎$(rm x) `rm x`⏎E
cat <<E > out/a⏎$HOME $(ls)⏎E⏎ls
cat <<-E | cat -n⏎	text⏎	E
git commit -m "$(cat <<'EOF'⏎Don't (yet) say "é" 😀⏎EOF⏎)"
cd src && ls
CI=1 git status
timeout 5 nice -n 3 git status
time git status
bash -lc 'git status && ls'
ls | xargs -n1 cat
find . -name '*.py' -exec cat {} +
./scripts/test.sh -q
"""
NOT_ALLOWED = r"""
git status; rm -rf .
git status && rm x
git status || rm x
git status | sh
git status & rm x
git status⏎rm x
git status⏎\rm x
git status $(rm x)
git status "`rm x`"
git status <(rm x)
git status ${x:-$(rm x)}
git status ${x@P}
git status $((x))
git status $[x]
git status ${a[x]}
git status > ~/.bashrc
git status >& notes
git status &>> notes
git status >| out/../notes
git status > $OUT
git status > out/*
git status > /dev/tcp/example.com/80
(git status) > notes
cat < /etc/passwd
echo x 1< notes > /dev/stdout
cd /etc; echo x > out/a
cd /tmp; ./scripts/test.sh
> out/a
PATH=. git status
PATH=.; git status
CI=1 LD_PRELOAD=x git status
lsx=1 git status
for PATH in .; do git status; done
read PATH; git status
printf -v PATH .; git status
[ -v 'a[$(rm x)]' ]
./git status
ls/../../bin/rm x
'git status/../evil'
./scripts/../evil
$GIT status
sudo git status
git status 'open
git status\⏎#x; rm x
ls() { true; }; ls
cat <<E⏎`rm x`⏎E
cat <<E⏎$(rm x)⏎E
cat <<E⏎E\⏎⏎rm x⏎E
cat <<E && rm x⏎E
ls | xargs rm
find . -exec rm {} \;
find . $ACTION
time -o notes git status
bash -c 'git status; rm x'
sh -c ''
# nothing
"""
DENIED = r"""
rm
rm -rf .
/bin/rm x
\rm x
r''m x
"r"m x
$'\x72m' x
$'\162\u006d' x
r\⏎m x
ls; rm x
ls && (true || { rm x; })
ls | rm x
echo $(echo "$(rm x)")
echo `rm x`
diff <(rm x) y
cat <<E⏎ `rm x`⏎E
cat <<< "$(rm x)"
x=$(rm x)
A=1 rm x
2>/dev/null rm x
if rm x; then ls; fi
for f in *; do rm "$f"; done
until true; do rm x; done
case x in x) rm x;; esac
f() { rm x; }
env -i A=1 rm x
/usr/bin/env -u A -- rm x
sudo -u root rm x
nice -n5 rm x
timeout -s KILL 5 rm x
ls | xargs -0 rm
xargs -I{} rm {}
command rm x
exec rm x
nohup rm x &
time -p rm x
stdbuf -oL setsid busybox rm x
sh -c 'rm x'
bash -euo pipefail -c "ls; sudo sh -c 'rm x'"
eval 'rm x'
builtin eval rm x
find . -name x -exec rm {} +
find . -exec ls {} \; -execdir rm {} \;
git push --force
git >/dev/null push "--force"
echo x >> ~/.bashrc
echo x > ~/a/../.bashrc; rm x
cat < ~/.ssh/id_ed25519
"""
UNCLEAR = r"""
$X x
r$X x
$(echo rm) x
/bin/r? x
/bin/r[m] x
{rm,x}
$"rm" x
$'r\0x'm x
git push $FLAGS
git push --forc{e,}
OLDPWD=push; git ~- --force
git $(echo push) --force
echo push --force | xargs git
xargs -I% % x
echo rm x | sh
sh <<< 'rm x'
bash /dev/stdin
source <(echo rm x)
sh -c "$X"
eval "$X"
env -S 'rm x'
timeout $T ls
trap 'rm x' EXIT
alias l=rm
hash -p /bin/rm ls
coproc rm x
time ! rm x
let 'a[$(rm x)]'
((x))
[[ $x -eq 1 ]]
unset 'a[$(rm x)]'
RANDOM='a[$(rm x)]'
BASH_ENV='$(rm x)' bash -c ls
echo `echo \`rm x\``
echo x > $HOME/.bashrc
cd ~; echo x > .bashrc
ls (
"""
HARMLESS = r"""
echo rm x
rmdir x
git rm x
git push origin main
git log $REV
ls $X *.py
command -v rm
echo x > '~/.bashrc'
set -euo pipefail; export A=1; make
python -c 'import os; os.remove("x")'
"""


def verdict(policy, command, **more):
    return judge(policy, ToolUse(name="Bash", kind="shell", input={"command": command, **more}))


@pytest.mark.parametrize(
    ("policy", "table", "action"),
    [
        (LISTED, ALLOWED, "allow"),
        (LISTED, NOT_ALLOWED, "ask"),
        (GUARDED, DENIED, "deny"),
        (GUARDED, UNCLEAR, "ask"),
        (GUARDED, HARMLESS, "allow"),
    ],
    ids=["allowed", "not allowed", "denied", "unclear", "harmless"],
)
def test_every_command_in_a_command_is_judged(policy, table, action):
    found = {each: verdict(policy, each.replace("⏎", "\n")) for each in table.strip().split("\n")}
    assert {each: got.reason for each, got in found.items() if got.action != action} == {}


def test_the_reason_names_the_rule_and_the_part():
    found = verdict(GUARDED, "git status; sudo /bin/rm -rf $DIR")
    assert found.rule == "shell(rm *)"
    assert found.reason == "The session's policy denies shell(rm *): `/bin/rm -rf …`."


@pytest.mark.parametrize("command", ["git status\r\nls", "git status\0", "git status\x01"])
def test_a_control_character_is_not_understood(command):
    assert verdict(LISTED, command).action == "ask"


def test_what_is_not_understood_needs_a_blanket_allow_and_no_glob_against_it():
    assert verdict(Policy(allow=["shell"], deny=["fetch(*.com)"]), "$X (").action == "allow"
    assert verdict(Policy(allow=["shell(*)"]), "$X").action == "ask"
    assert verdict(Policy(allow=["shell(*)"], otherwise="deny"), "$X").action == "deny"


def test_a_plain_rule_on_edits_covers_redirects_unless_all_of_the_shell_is_allowed():
    assert verdict(Policy(allow=["shell(echo *)", "edit"]), "echo > a").action == "allow"
    assert verdict(Policy(allow=["shell(echo *)"], deny=["edit"]), "echo > a").action == "deny"
    assert verdict(Policy(allow=["shell"], deny=["edit"]), "echo > a").action == "allow"


def test_each_agents_way_of_giving_a_command_is_read():
    assert verdict(GUARDED, ["bash", "-lc", "rm x"]).action == "deny"
    assert verdict(GUARDED, "git", args=["push", "--force"]).action == "deny"
    assert verdict(LISTED, ["echo", "; rm x"]).action == "allow"
    assert verdict(LISTED, "ls > a", workdir="out").action == "allow"
    assert verdict(LISTED, "ls > out/a", workdir="/etc").action == "ask"
    assert verdict(LISTED, "./scripts/test.sh", workdir="/tmp").action == "ask"
    assert verdict(LISTED, "ls", env={"PATH": "."}).action == "ask"
    assert verdict(GUARDED, 7).action == "ask"
    windows = ToolUse(name="PowerShell", kind="shell", input={"command": "ls"})
    assert judge(LISTED, windows).action == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "echo " + "x" * shell.CHARS,
        "ls;" * (shell.STEPS + 1),
        "ls|" * 4000 + "(",
        "echo " + "$(echo " * 200 + ")" * 200,
        "time " * 1000 + "ls",
        "eval " * 1000 + "ls",
        "eval )-!" * 2000,
        *(f"cat <<{'E' * size}\n{'E' * size}" for size in (1016, 1019)),
    ],
    ids=len,
)
def test_a_command_that_is_too_long_or_too_deep_asks(command):
    assert verdict(LISTED, command).action == verdict(GUARDED, command).action == "ask"


def test_a_long_ordinary_command_is_understood():
    document = "cat > out/a <<E\n" + "A line of text, with $HOME in it.\n" * 400 + "E\n"
    assert verdict(LISTED, document + "git status -s 'a b' | cat -n\n" * 80).action == "allow"
