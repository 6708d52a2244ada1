"""What travels between products and longhaul: frames, commands, events, subjects and limits."""

PROTOCOL_VERSION = "1"
