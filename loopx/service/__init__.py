"""Use cases that join the rules to the ledger, hosts and workspaces."""
