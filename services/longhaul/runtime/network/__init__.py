"""The egress proxy: which hosts an agent reaches, and the secrets that it can use there."""
