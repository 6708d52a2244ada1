"""Prepares what a worker reports of a turn: deltas, usage, and the facts about a call."""
