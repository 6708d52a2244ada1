"""A session's way to the product: its tools, reverse calls and extension hooks."""
