"""Frees what is no longer needed: chunks, old checkpoints, and a deleted session's messages."""
