"""The routes under /api. Each turns a request into commands and queries, and decides nothing."""
