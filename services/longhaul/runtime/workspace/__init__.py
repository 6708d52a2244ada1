"""A session's folders on a worker."""

from longhaul.runtime.workspace.files import Clone, Workspace

__all__ = ["Clone", "Workspace"]
