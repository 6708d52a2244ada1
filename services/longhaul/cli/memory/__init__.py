"""The commands for the memory that sessions share."""
