"""When a goal or a monitor next deserves a look."""
