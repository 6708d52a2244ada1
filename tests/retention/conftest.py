from tests.archive.conftest import bare, here, there  # noqa: F401
from tests.checkpoints.conftest import office  # noqa: F401
