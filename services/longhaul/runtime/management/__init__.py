"""Runs jobs on an agent's program outside any session: install, sign-in and listing models."""
