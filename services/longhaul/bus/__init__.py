"""NATS as the services use it: connections, routers, streams and publishing."""
