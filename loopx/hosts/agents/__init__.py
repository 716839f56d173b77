"""Hosts that drive an agent program: Claude Code and Codex."""
