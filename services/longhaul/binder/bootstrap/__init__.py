"""Checks a bootstrap, the frame that creates a session and fixes its configuration."""
