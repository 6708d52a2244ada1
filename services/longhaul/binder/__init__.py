"""The binder: admits a bootstrap, binds it for good, decides each command and acks it."""
