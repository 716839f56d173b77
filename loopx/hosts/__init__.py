"""The programs that do a turn's work, and the supervision of their processes."""
