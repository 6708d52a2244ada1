"""Generates the protocol's JSON Schemas, its AsyncAPI document and the tables of its reference."""
