"""Lark: its bot and its callbacks."""
