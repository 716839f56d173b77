"""Everything that is stored: the ledger in Redis, and the server that holds it."""
