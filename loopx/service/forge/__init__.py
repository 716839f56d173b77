"""A goal's dealings with the forge: its pull request, and the issue that it came from."""
