from longhaul.agent_files import assertions
from longhaul.agent_files.cases import File


def test_the_absence_of_an_ignored_file_is_not_taken_as_proved(tmp_path):
    (tmp_path / ".gitignore").write_text("*.log\n")
    expected = {name: File(exists=False) for name in ("a/x.log", "x.txt")}
    [failure] = assertions.file_failures(expected, tmp_path)
    assert failure.startswith("a/x.log cannot be checked")
