"""What becomes of stored sessions: deletion, retention, export, import, backup and restore."""
