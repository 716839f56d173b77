"""Stands between a host and its model service, keeps the key, and enforces the allowance."""
