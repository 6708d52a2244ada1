"""Deletes sessions, and frees the checkpoints, chunks and payloads that nothing needs."""
