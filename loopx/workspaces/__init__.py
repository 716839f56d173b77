"""Where a goal's work happens: a plain folder, or a git worktree."""
