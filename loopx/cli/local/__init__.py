"""Runs and watches the local processes of `loopx run` and `loopx up`."""
