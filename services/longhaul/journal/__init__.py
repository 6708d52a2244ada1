"""The journal: records what workers report, grants and expires leases, and answers readers."""
