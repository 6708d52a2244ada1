"""NATS as the services use it: connections, streams and publishing."""
