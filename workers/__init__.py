"""Celery tasks, signals and boot steps. They hold no rules."""
