from tests.checkpoints.conftest import office  # noqa: F401
from tests.keeping.conftest import bare, here, there  # noqa: F401
