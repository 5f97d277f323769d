"""The losses that the published methods need."""
