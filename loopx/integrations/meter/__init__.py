"""Stands between a host and its model service, holds the key, and keeps to the allowance."""
