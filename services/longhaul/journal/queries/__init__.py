"""Answers the queries that products and the gateway ask, from Postgres."""
