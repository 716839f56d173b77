"""The HTTP API: each route is one call on the client."""
