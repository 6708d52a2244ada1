"""Frees the chunks that no checkpoint needs any more, and thins old checkpoints."""
