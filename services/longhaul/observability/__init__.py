"""Traces, metrics, logs and health checks."""
