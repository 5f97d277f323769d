"""The node over HTTP: the console, the JSON API, health and metrics."""

from cinesr_service.web.app import create_app

__all__ = ["create_app"]
