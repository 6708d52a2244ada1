"""The commands that run turns at a terminal."""
