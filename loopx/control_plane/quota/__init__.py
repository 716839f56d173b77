"""Whether a goal may run, and why."""
