"""The MCP server, through which a person's own agent reads and steers the fleet."""
