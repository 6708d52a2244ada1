"""The `skills` folder beside agent.yaml."""

import pytest

from longhaul import agent_files
from longhaul.pack import contents
from longhaul.transport import skill_archive

GOOD = "---\nname: fish\ndescription: To fish\n---\nWade.\n"


def agent(folder, files):
    for name, data in {"agent.yaml": "provider: scripted", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("skills/fish/SKILL.md", GOOD),
        ("Skills/fish/skill.MD", "\ufeff\n" + GOOD.replace("\n", "\r\n")),
        ("skills/group/fish/SKILL.md", GOOD.encode("utf-16")),
        ("skills/fish/SKILL.md", GOOD.replace("name:", "Name:").replace("---\n", "--- \n", 1)),
    ],
)
def test_a_skill_is_read_however_it_was_saved(tmp_path, name, data):
    beside = name.rpartition("/")[0]
    others = {f"{beside}/.env": "KEY=1", f"{name[:6]}/README.md": "", f"{name[:6]}/lib/a.py": ""}
    loaded = agent_files.load(agent(tmp_path, {name: data, **others}))
    assert skill_archive.unpack(loaded.skills) == {"fish": {"SKILL.md": (GOOD.encode(), False)}}


def test_a_name_that_is_added_lines_up_with_indented_front_matter(tmp_path):
    files = {"skills/fish/SKILL.md": "---\n# Mine\n  description: To fish\n---\n"}
    [(data, _)] = skill_archive.unpack(agent_files.load(agent(tmp_path, files)).skills)[
        "fish"
    ].values()
    assert data == b'---\n  name: "fish"\n# Mine\n  description: To fish\n---\n'


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"SKILL.md": "Wade."}, "fish/SKILL.md has no front matter"),
        ({"SKILL.md": "---\ndescription: a\nWade."}, "no line `---` to end"),
        ({"SKILL.md": "---\nname: fish\n---\n"}, "needs a `description`"),
        ({"SKILL.md": "---\nname: a\ndescription: 'open\n---\n"}, r"SKILL.md:\d: .* not YAML"),
        ({"SKILL.md": "---\n{description: a}\n---\n"}, "not YAML"),
        ({"SKILL.md": b"---\ndescription: caf\xe9\n---\n"}, "not UTF-8"),
        ({"SKILL.md.txt": GOOD}, "Rename SKILL.md.txt"),
        ({"SKILL.md": GOOD, "../more/Fish/SKILL.md": GOOD}, "Two skills are named"),
    ],
)
def test_a_mistake_is_named(tmp_path, files, why):
    with pytest.raises(agent_files.BadFile, match=why):
        agent_files.load(agent(tmp_path, {f"skills/fish/{n}": each for n, each in files.items()}))


def test_a_link_out_is_refused_and_a_pack_has_every_skill_or_says_why(tmp_path):
    bot = agent(tmp_path / "bot", {"skills/fish/SKILL.md": GOOD, "skills/fish/cast.sh": "true"})
    assert "skills/fish/cast.sh" in contents.choose(agent_files.load(bot)).files
    (bot / ".gitignore").write_text("fish")
    with pytest.raises(agent_files.BadFile, match=r"cannot be packed\. skills/fish: ignored"):
        contents.choose(agent_files.load(bot))
    (bot / "skills/fish/out").symlink_to(bot / "agent.yaml")
    with pytest.raises(agent_files.BadFile, match="out is a link out of"):
        agent_files.load(bot)


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"notes.md": "Wade."}, "notes"),
        ({"notes/notes.md": "Wade."}, "notes"),
        ({"fish/SKILL.md": GOOD, "Notes.MD": "Wade."}, "Notes"),
        ({"fish/SKILL.md": GOOD, "hunt/hunt.md": GOOD + "Wait."}, "hunt"),
    ],
)
def test_a_file_that_is_no_part_of_a_skill_is_named(tmp_path, files, place):
    harmless = dict.fromkeys(["skills/README.md", "skills/.a.md", "skills/.b/c.md"], "Hello.")
    assert agent_files.load(agent(tmp_path, harmless)).skills is None
    with pytest.raises(agent_files.BadFile, match=f"is not read.*skills/{place}/SKILL.md"):
        agent_files.load(agent(tmp_path, {f"skills/{n}": each for n, each in files.items()}))
