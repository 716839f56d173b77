"""Confines a goal's programs with bubblewrap: their files, network and logins."""
