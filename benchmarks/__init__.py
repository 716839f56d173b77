"""What governing a turn costs, beside DBOS and bare Celery. Run with `make bench`."""
