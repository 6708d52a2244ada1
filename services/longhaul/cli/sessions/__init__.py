"""The commands that list, read, change and copy sessions."""
