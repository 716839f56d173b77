"""The rules, as functions of their arguments. Nothing here knows Redis or Celery."""
