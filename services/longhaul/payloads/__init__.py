"""The payload service: stores what is too big for a frame, and issues grants to reach it."""
