"""What one command changed in one session, applied to another."""

import shutil

import pytest

from longhaul.checkpoints import Damaged
from tests.checkpoints.desk import contents, write
from tests.checkpoints.test_faults import noise, rot

CLONE = {".gitignore": "deps", "src/made": "old", "src/gone": "x", "old/a": "x", ".git/index": "1"}


async def prepared(desk):
    desk.write(CLONE)
    await desk.save()
    before = desk.saved
    desk.write({"deps/bin/tool": f"#!{desk.workspace}/python", "deps/big": noise(300_000)})
    desk.write({"src/made": noise(99), ".git/index": "2", ".git/hooks/pre-commit": "lint"})
    write(desk.home, {".cache/wheel": "w"})
    (desk.workspace / "src/gone").unlink()
    shutil.rmtree(desk.workspace / "old")
    await desk.save()
    return await desk.checkpoints.layer(before, desk.saved)


async def cloned(office, changes):
    other = await office.desk()
    other.home.mkdir()
    other.write(CLONE | changes)
    await other.save()
    return other


async def apply(layer, desk, other):
    places = {"home": other.home, "workspace": other.workspace}
    return await other.checkpoints.apply(layer, places, {desk.workspace: other.workspace})


async def test_a_layer_makes_the_same_changes_to_a_later_commit_and_stores_little(desk, office):
    layer = await prepared(desk)
    later = {"src/newer": "n", ".git/index": "3", ".git/hooks/sample": ""}
    other = await cloned(office, later)
    assert await apply(layer, desk, other) is False  # The first had no hooks folder.
    shutil.rmtree(other.workspace / ".git/hooks")
    await other.save()
    assert await apply(layer, desk, other)
    desk.write(
        {"src/newer": "n", ".git/index": "3", "deps/bin/tool": f"#!{other.workspace}/python"}
    )
    assert contents(other.workspace, times=False) == contents(desk.workspace, times=False)
    assert contents(other.home) == contents(desk.home)
    assert await other.cost() < 3000
    assert contents((await other.moved()).workspace) == contents(other.workspace)


@pytest.mark.parametrize("name", ["src/made", "src/gone", "old/more", "deps/mine"])
async def test_a_layer_replaces_nothing_but_what_it_first_replaced(desk, office, name):
    layer = await prepared(desk)
    other = await cloned(office, {name: "newer"})
    before = contents(other.workspace)
    assert await apply(layer, desk, other) is False
    assert contents(other.workspace) == before


async def test_a_damaged_layer_changes_nothing(desk, office):
    layer = await prepared(desk)
    other = await cloned(office, {})
    before = contents(other.workspace)
    rot(office, noise(99))
    with pytest.raises(Damaged, match="src/made"):
        await apply(layer, desk, other)
    assert contents(other.workspace) == before
