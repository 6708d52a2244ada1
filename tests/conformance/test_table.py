from tests.conformance import table
from tests.conformance.subjects import ORDER, subjects


def test_the_docs_table_is_the_suites():
    assert list(subjects()) == ORDER
    for each in subjects().values():
        assert each.lacks.keys() | each.notes.keys() <= table.CAPABILITIES.keys()
    page = table.PAGE.read_text()
    assert table.renewed(page) == page, "Run `make schemas`."
