"""What a poll's result does to a goal."""
