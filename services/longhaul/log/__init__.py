"""The event log in Postgres: appending, reading, publishing and checking it."""
