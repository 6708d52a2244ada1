"""The embedded servers and their supervisor: everything on one machine, over one data folder."""


class StackError(Exception):
    """The local stack cannot start or go on. The message says what to do."""


class ConfigurationError(StackError):
    """A child refused its configuration, so starting again would not help."""


class FolderInUseError(StackError):
    """Another process holds the data folder."""
