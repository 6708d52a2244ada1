from tests.conformance.subjects import Subject

SUBJECT = Subject("Claude Code", "claude")
