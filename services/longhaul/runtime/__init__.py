"""The worker: runs agents, and speaks only NATS and payload grants."""
