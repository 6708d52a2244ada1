"""The binder: creates sessions from bootstraps, and commits and acks their commands."""
