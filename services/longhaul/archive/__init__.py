"""Backups of an installation and exports of a session, and reading them back."""
