"""The commands for approvals, policies, blocks and reports."""
