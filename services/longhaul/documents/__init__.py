"""Reads the files that people write by hand, and says where in one a mistake is."""

from longhaul.documents.document import BadFile, Document, Faults
from longhaul.documents.lookup import find

__all__ = ["BadFile", "Document", "Faults", "find"]
