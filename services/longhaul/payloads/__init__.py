"""The payload service: keeps what is too big for a frame, and hands out grants to reach it."""
