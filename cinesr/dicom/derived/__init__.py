"""Writes the derived images: their attributes, their provenance and their UIDs."""
