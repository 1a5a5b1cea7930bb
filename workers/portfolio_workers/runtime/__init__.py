"""Dask and Celery."""
