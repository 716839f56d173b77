"""Random faults against a fleet, judged by its hosts' own records: `make chaos`."""
