"""The life of a goal, from submission to its end."""
