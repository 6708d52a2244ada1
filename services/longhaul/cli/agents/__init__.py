"""The commands for an agent's folder, and for its program."""
