"""Requests, retries and payload transfers, for the client and the services alike."""
