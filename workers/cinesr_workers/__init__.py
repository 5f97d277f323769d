"""The Celery worker and its tasks."""
