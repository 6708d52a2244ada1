"""The commands that admit tenants, tokens and edges."""
