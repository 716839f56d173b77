"""Running programs: their supervision, environment and sandbox."""
