"""Work, gates and monitors: the open items of a goal."""
