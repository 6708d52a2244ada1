"""The commands that erase, move and back up sessions."""
