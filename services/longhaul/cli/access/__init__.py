"""The commands that manage tenants, tokens and edges."""
