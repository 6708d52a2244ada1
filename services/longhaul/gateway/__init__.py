"""HTTP, SSE, WebSocket, A2A, triggers and the console, as one more client of the subjects."""
