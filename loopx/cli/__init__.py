"""The loopx command."""
