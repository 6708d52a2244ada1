"""The supervisor socket: one session's frames, between a WebSocket and its NATS subjects."""
