"""The commands that start longhaul's processes, and keep them running."""
