"""Looks after the agents' programs, outside any session: installing, signing in, and models."""
