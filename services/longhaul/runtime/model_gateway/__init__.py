"""Keeps the model's keys out of the sandbox: the agent gets placeholders, and a proxy's address."""
