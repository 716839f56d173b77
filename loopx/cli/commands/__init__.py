"""One handler for each command. Each is imported only when it is called."""
