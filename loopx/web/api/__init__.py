"""The HTTP API: a route for each row of `loopx.actions`, and the monitors' webhook."""
