import pytest

from tests.checkpoints.desk import Desk, MemoryBlobs


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path / "first", MemoryBlobs())
    desk.home.mkdir(parents=True)
    desk.workspace.mkdir()
    return desk
