"""Every override of Celery, kombu and Flower. Each says what stock behaviour it is there for.

tests/workers/test_celery_patches.py shows those faults on the stock classes. When an upgrade makes
one of its tests fail, delete the override that the test names.
"""
