"""Fourier resampling and simulated acquisitions."""
