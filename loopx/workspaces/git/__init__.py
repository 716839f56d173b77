"""Workspaces in git: a private repository for each, and a branch that only LoopX moves."""
