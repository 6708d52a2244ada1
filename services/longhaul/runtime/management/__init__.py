"""Looks after the agents' programs, outside any session: installing, signing in, and models."""

from longhaul.runtime.management.installing import installed
from longhaul.runtime.management.lending import Loan

__all__ = ["Loan", "installed"]
