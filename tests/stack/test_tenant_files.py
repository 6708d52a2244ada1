"""How a data folder keeps its tenants."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from longhaul.stack import StackError
from longhaul.stack.data_folder import add_tenant, tenant_passwords


def test_a_folder_from_before_tenants_has_none(tmp_path):
    assert tenant_passwords(tmp_path) == {}


def test_adds_at_once_lose_no_tenant_and_agree_on_each_password(tmp_path):
    names = [name for name in "abcd" for _ in range(6)]
    with ThreadPoolExecutor(len(names)) as threads:
        given = set(threads.map(lambda name: (name, add_tenant(tmp_path, name)), names))
    assert given == set(tenant_passwords(tmp_path).items())
    assert len({password for _, password in given}) == 4
    assert [stat.S_IMODE(each.stat().st_mode) for each in tmp_path.glob("*/*")] == [0o600] * 4


@pytest.mark.parametrize("content", [b"", b"short", b"\xff" * 48])
def test_a_damaged_file_shuts_out_its_own_tenant_alone(tmp_path, content):
    for name in ("ada", "bob"):
        add_tenant(tmp_path, name)
    (tmp_path / "tenants" / "ada").write_bytes(content)
    assert list(tenant_passwords(tmp_path)) == ["bob"]
    with pytest.raises(StackError, match="Delete it"):
        add_tenant(tmp_path, "ada")
