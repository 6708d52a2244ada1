from itertools import permutations
from typing import get_args

from longhaul_contracts import queries


def test_each_query_has_a_request_type_that_no_other_query_matches():
    """The journal picks a handler by type, and mypy sees neither a shared type nor a subclass."""
    types = [each.request for each in queries.BY_NAME.values()]
    assert set(types) == set(get_args(queries.Request))
    assert not [pair for pair in permutations(types, 2) if issubclass(*pair)]
