"""Reconstructions of published networks, for comparison with the shipped one."""
