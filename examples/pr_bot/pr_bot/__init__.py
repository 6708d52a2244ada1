"""A bot that turns an issue into a pull request."""
