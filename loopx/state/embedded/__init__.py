"""A real Redis server, started on demand and shared by every process of one home."""
