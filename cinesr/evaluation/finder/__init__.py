"""Finds and outlines the left ventricle in a short-axis stack that nobody has outlined."""
