"""The programs that do a turn's work."""
