"""Celery tasks, signals and boot steps. They have no rules."""
