"""Bytes to elements and pixels, and back (PS3.5 and PS3.10). It knows nothing of cines."""
