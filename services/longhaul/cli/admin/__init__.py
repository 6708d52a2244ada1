"""The commands that check and maintain an installation."""
